//! What shows, without reading a file, which file it is and that it has not been written to.

use std::fs::{File, Metadata};
use std::path::Path;

/// The hash of a file's inode and creation time, which a rename and a write both keep. `None` without such a time.
pub fn identity(location: &Path) -> Option<String> {
    let metadata = location.metadata().ok()?;
    let created = metadata.created().ok()?.duration_since(std::time::UNIX_EPOCH).ok()?.as_nanos().to_string();
    #[cfg(unix)]
    let created = format!("{created} {}", std::os::unix::fs::MetadataExt::ino(&metadata));
    Some(format!("{:016x}", xxhash_rust::xxh3::xxh3_64(created.as_bytes())))
}

/// The file's device, inode, size and times. Nobody can write to a file and leave its change time as it was.
///
/// `None` if that proves nothing: on a file system that may cache or make up those numbers, and for a file that has just
/// changed, since another write within the same tick of the clock would leave the same time. Also `None` for a small file, which
/// takes less to read than its stamp would to store.
#[cfg(target_os = "linux")]
pub fn of(file: &File, metadata: &Metadata) -> Option<String> {
    use std::os::unix::fs::MetadataExt;

    const SETTLED_SECONDS: i64 = 2;
    const LEAST_BYTES: u64 = 64 << 10;
    /// The magic numbers of ext4, XFS, Btrfs, ZFS, F2FS, tmpfs and OverlayFS.
    const LOCAL: [u32; 7] = [0xef53, 0x5846_5342, 0x9123_683e, 0x2fc1_2fc1, 0xf2f5_2010, 0x0102_1994, 0x794c_7630];

    let is_settled = metadata.is_file() && jiff::Timestamp::now().as_second() - metadata.ctime() > SETTLED_SECONDS;
    let is_local = || rustix::fs::fstatfs(file).is_ok_and(|found| LOCAL.contains(&(found.f_type as u32)));
    (is_settled && metadata.size() >= LEAST_BYTES && is_local()).then(|| {
        let times = [metadata.mtime(), metadata.mtime_nsec(), metadata.ctime(), metadata.ctime_nsec()];
        let all = format!("{:?}", (metadata.dev(), metadata.ino(), metadata.size(), times));
        format!("{:016x}", xxhash_rust::xxh3::xxh3_64(all.as_bytes()))
    })
}

#[cfg(not(target_os = "linux"))]
pub fn of(_file: &File, _metadata: &Metadata) -> Option<String> {
    None
}
