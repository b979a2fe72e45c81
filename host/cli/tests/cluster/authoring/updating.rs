//! `plugin update`

use std::fs;

use apportion_runtime::Code;
use serde_json::{Value, json};

use super::Project;
use crate::process::apportion;

const RECORD: &str = ".apportion-sdk";

impl Project {
    fn read(&self, path: &str) -> String {
        fs::read_to_string(self.dir.join(path)).unwrap()
    }

    /// Makes it look as if an earlier release had written this file.
    fn write_as_released(&self, path: &str, text: &str) {
        self.write(path, text);
        let others: String =
            self.read(RECORD).split_inclusive('\n').filter(|line| !line.contains(&format!("  {path}"))).collect();
        self.write(RECORD, &format!("{others}{}  {path}\n", Code::new("", text.as_bytes()).digest()));
    }

    fn update(&self) -> Value {
        serde_json::from_str(&self.run(apportion("plugin update . --json")).success()).unwrap()
    }
}

#[test]
fn the_sdk_is_replaced_and_nothing_of_the_authors_is_lost() {
    for (lang, home, policy, [old, edited]) in [
        ("rust", "sdk", "src/lib.rs", ["sdk/abi/src/lib.rs", "sdk/plugin/src/lib.rs"]),
        ("python", "apportion", "policy.py", ["apportion/__init__.py", "apportion/_placer.py"]),
    ] {
        let project = Project::new("mine", "placer", lang);
        let nothing = json!({"written": [], "removed": [], "saved": [], "saved_in": null});
        assert_eq!(project.update(), nothing);
        let (new, gone, notes) =
            ([old, edited].map(|it| project.read(it)), format!("{home}/gone"), format!("{home}/notes"));
        project.write_as_released(old, "old");
        project.write_as_released(&gone, "old");
        // A record is no licence to delete outside the SDK.
        project.write_as_released(policy, "my policy");
        project.write_as_released(&format!("{home}/../README.md"), "my manual");
        project.write(edited, "my fix");
        project.write(&notes, "my notes");

        let saved_in = format!("{home}.saved-1");
        let update = json!({"written": [old, edited], "removed": [gone], "saved": [edited], "saved_in": saved_in});
        assert_eq!(project.update(), update);
        assert_eq!([old, edited].map(|it| project.read(it)), new);
        assert!(!project.dir.join(gone).exists());
        assert_eq!(project.update(), nothing);

        project.write(edited, "my second fix");
        assert!(project.run(apportion("plugin update .")).success().contains(&format!("kept in {home}.saved-2/")));
        let mine = [policy, "README.md", &notes, &format!("{saved_in}/{edited}")].map(|it| project.read(it));
        assert_eq!(mine, ["my policy", "my manual", "my notes", "my fix"]);
    }
}

#[test]
fn without_a_record_whatever_is_in_the_way_is_saved() {
    let project = Project::new("mine", "placer", "rust");
    fs::remove_file(project.dir.join(RECORD)).unwrap();
    project.write("sdk/plugin/src/lib.rs", "old");
    fs::create_dir(project.dir.join("sdk/types/src/name")).unwrap();
    project.write("sdk/types/src/name/mod.rs", "the module in its other form");
    let update = project.update();
    assert_eq!(update["saved"], json!(["sdk/plugin/src/lib.rs", "sdk/types/src/name/mod.rs"]));
    assert_eq!(update["removed"], json!(["sdk/types/src/name/mod.rs"]));
    assert_eq!(project.read("sdk.saved-1/sdk/plugin/src/lib.rs"), "old");
}

#[test]
fn only_a_projects_own_copy_is_updated() {
    let project = Project::new("mine", "placer", "rust");
    project.write("sdk/abi/src/lib.rs", "old");
    fs::rename(project.dir.join("sdk/types"), project.dir.join("elsewhere")).unwrap();
    std::os::unix::fs::symlink("../elsewhere", project.dir.join("sdk/types")).unwrap();
    project.run(apportion("plugin update .")).assert_error("\"sdk/types\" is a symbolic link");
    assert_eq!(project.read("sdk/abi/src/lib.rs"), "old");
    for dir in ["sdk", "missing"] {
        project.run(apportion(&format!("plugin update {dir}"))).assert_error("is not a project with a copy of the SDK");
    }
}
