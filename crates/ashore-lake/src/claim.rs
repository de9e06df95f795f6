//! Claims on loads, which only save wasted work. A claim is a file lock, so a lake in an object store has none.

use std::fs::{File, OpenOptions};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use ashore_core::window::Window;
use ashore_store::Folder;

/// How long a run waits for a claim before it goes on without one. A slow holder cannot be told from a stalled one.
const MAX_WAIT: Duration = Duration::from_secs(2);

/// A locked file and its path, or `None` if nothing could be locked. It is released on drop, or when the process ends.
pub struct Claim(Option<(File, PathBuf)>);

fn path(sidecar: &Folder, model: &str, window: Option<Window>) -> Option<PathBuf> {
    let key = ashore_core::names::stable_hash(&format!("{model}\0{:?}", window.map(|it| (it.since, it.until))));
    sidecar.on_disk(&format!("claims/{key:016x}"))
}

/// Takes the claim on a model or on one of its windows. Returns `None` if another run holds it and `waits` is false.
/// Where files cannot be locked, or the wait times out, the returned claim holds no lock.
pub fn take(sidecar: &Folder, model: &str, window: Option<Window>, waits: bool) -> Option<Claim> {
    let started = Instant::now();
    let Some(path) = path(sidecar, model, window) else { return Some(Claim(None)) };
    if let Some(parent) = path.parent() {
        let _ = std::fs::create_dir_all(parent);
    }
    loop {
        let Ok(file) = OpenOptions::new().append(true).create(true).open(&path) else { return Some(Claim(None)) };
        match file.try_lock() {
            Ok(()) => return Some(Claim(Some((file, path)))),
            Err(std::fs::TryLockError::WouldBlock) if !waits => return None,
            Err(std::fs::TryLockError::WouldBlock) if started.elapsed() < MAX_WAIT => {
                std::thread::sleep(Duration::from_millis(10))
            }
            Err(_) => return Some(Claim(None)),
        }
    }
}

pub fn is_held(sidecar: &Folder, model: &str, window: Option<Window>) -> bool {
    let file = path(sidecar, model, window).and_then(|path| File::open(path).ok());
    file.is_some_and(|file| matches!(file.try_lock_shared(), Err(std::fs::TryLockError::WouldBlock)))
}

impl Drop for Claim {
    fn drop(&mut self) {
        if let Some((_, path)) = &self.0 {
            let _ = std::fs::remove_file(path);
        }
    }
}
