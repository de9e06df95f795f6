//! The runs that faults strike.

use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

/// Only a hang takes this long.
const PATIENCE: Duration = Duration::from_secs(180);

pub struct Worker(Child);

impl Worker {
    pub fn is_running(&mut self) -> bool {
        self.0.try_wait().unwrap().is_none()
    }

    pub fn ends_within(&mut self, limit: Duration) -> bool {
        let started = Instant::now();
        while self.is_running() && started.elapsed() < limit {
            sleep(Duration::from_millis(2));
        }
        !self.is_running()
    }

    pub fn signal(&mut self, name: &str) -> bool {
        self.is_running() && super::signal(name, &self.0.id().to_string())
    }

    /// Its error, if it has failed.
    pub fn end(mut self) -> Option<String> {
        assert!(self.ends_within(PATIENCE), "a run hangs");
        let said = std::io::read_to_string(self.0.stderr.take().unwrap()).unwrap();
        assert!(!said.contains("panicked") && !said.contains("a fault in ashore"), "{said}");
        (!self.0.wait().unwrap().success()).then_some(said)
    }

    #[track_caller]
    pub fn succeeds(self) {
        assert_eq!(self.end(), None);
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

pub struct Runs<'a> {
    /// Has the program, the folder and the variables of each run.
    pub template: &'a Command,
    /// The points at which a run may be paused.
    pub points: &'a [&'a str],
    pub random: fastrand::Rng,
    /// How long the last undisturbed run took.
    pub usual: Duration,
}

impl Runs<'_> {
    pub fn folder(&self) -> &Path {
        self.template.get_current_dir().unwrap()
    }

    /// A shell does `first`, and then becomes the run.
    pub fn start(&self, first: &str, variable: Option<(&str, String)>) -> Worker {
        let mut command = Command::new("sh");
        command.args(["-c", &format!("{first} exec \"$0\" run")]).arg(self.template.get_program());
        command.env_clear().envs(self.template.get_envs().filter_map(|(name, value)| Some((name, value?))));
        command.envs(variable).current_dir(self.folder()).stdout(Stdio::null()).stderr(Stdio::piped());
        Worker(command.spawn().unwrap())
    }

    /// Starts a run, and waits for a moment anywhere in it, or for one just after a step of its load.
    pub fn midway(&mut self) -> Worker {
        if self.random.bool() {
            let worker = self.start("", None);
            sleep(self.usual.mul_f64(self.random.f64()));
            return worker;
        }
        let (point, file) = (self.random.choice(self.points).unwrap(), self.folder().join("pause"));
        let mut worker = self.start("", Some(("ASHORE_FAULT", format!("{point}:{}", file.display()))));
        while worker.is_running() && std::fs::remove_file(&file).is_err() {
            sleep(Duration::from_millis(1));
        }
        sleep(Duration::from_micros(self.random.u64(..12_000)));
        worker
    }
}
