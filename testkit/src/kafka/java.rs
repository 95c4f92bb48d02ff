//! Apache Kafka's jars, and the command that runs them.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

use crate::install::{cached, on_path};
use crate::output_of;

const VERSION: &str = "4.4.0";

const LOGGING: &str = "\
rootLogger = WARN, stderr
appender.stderr.type = Console
appender.stderr.name = stderr
appender.stderr.target = SYSTEM_ERR
appender.stderr.layout.type = PatternLayout
appender.stderr.layout.pattern = %d %p %m%n
";

/// A test's broker lives for minutes, so the optimising compiler and a concurrent collector cost more than they save.
const FRUGAL: [&str; 5] = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Xms192m", "-Xmx768m"];

/// `java CLASS` with Kafka on the class path. Native codecs unpack themselves into `scratch`.
pub(super) fn java(class: &str, scratch: &Path) -> Command {
    java_with(class, scratch, &[])
}

/// The same, with the jars of `more` folders.
pub(crate) fn java_with(class: &str, scratch: &Path, more: &[&Path]) -> Command {
    static JARS: LazyLock<PathBuf> =
        LazyLock::new(|| cached(&format!("kafka-{VERSION}"), |folder| fetch(folder, include_str!("pom.xml"), VERSION)));
    let more: String = more.iter().map(|folder| format!(":{}/*", folder.display())).collect();
    java_on(&format!("{0}:{0}/*{more}", JARS.display()), class, scratch)
}

/// `java CLASS` with only `class_path`, for libraries whose versions clash with Kafka's.
pub(crate) fn java_on(class_path: &str, class: &str, scratch: &Path) -> Command {
    let mut command = Command::new(find_java());
    command.args(FRUGAL).arg(format!("-Djava.io.tmpdir={}", scratch.display()));
    command.arg("-cp").arg(class_path).arg(class);
    command
}

fn find_java() -> PathBuf {
    let in_java_home = || Some(PathBuf::from(env::var_os("JAVA_HOME")?).join("bin/java")).filter(|path| path.is_file());
    on_path("java").or_else(in_java_home).expect(
        "these tests run Apache Kafka, which needs Java 17 or later, and `java` is not on PATH: \
         apt install default-jre-headless",
    )
}

/// Puts the jars that `pom` lists, at `version`, into `folder`.
pub(crate) fn fetch(folder: &Path, pom: &str, version: &str) {
    let maven = on_path("mvn")
        .expect("these tests fetch Apache Kafka with Maven, once, and `mvn` is not on PATH: apt install maven");
    fs::create_dir_all(folder).expect("a folder in the cache");
    fs::write(folder.join("pom.xml"), pom).expect("a file in the cache");
    fs::write(folder.join("log4j2.properties"), LOGGING).expect("a file in the cache");
    let mut command = Command::new(maven);
    command.current_dir(folder).args(["--quiet", "--batch-mode", "dependency:copy-dependencies"]);
    output_of(command.arg(format!("-Djars.version={version}")).arg(format!("-DoutputDirectory={}", folder.display())));
}
