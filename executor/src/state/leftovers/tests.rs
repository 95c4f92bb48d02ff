use std::time::SystemTime;

use super::*;

#[test]
fn only_old_temporary_files_go() {
    let root = tempfile::tempdir().unwrap();
    let folder = root.path().join("state/1");
    fs::create_dir_all(&folder).unwrap();
    let (now, long_ago) = (SystemTime::now(), SystemTime::now() - 2 * ABANDONED_AFTER);
    let files = [("a.delta", long_ago), ("b.delta#1", long_ago), ("c.delta#1", now)];
    for (name, modified) in files {
        fs::File::create(folder.join(name)).unwrap().set_modified(modified).unwrap();
    }

    sweep_leftovers(&Location::Local(root.path().to_owned()), "state/1/d.snapshot");

    assert_eq!(files.map(|(name, _)| folder.join(name).exists()), [true, false, true]);
}
