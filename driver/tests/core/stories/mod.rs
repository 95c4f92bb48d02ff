//! Each test tells a story, and its snapshot is what the core said. In a snapshot, `>` marks what happened, and the
//! indented lines are the commands that followed. `cargo insta review` shows a change as a diff.

mod cycle;
mod early;
mod faults;
mod headlines;
mod rates;
mod recovery;
mod script;
mod shuffles;
mod state;
mod tables;
mod transcript;
mod vanished;

/// Compares a script's transcript with the snapshot named after the test.
macro_rules! assert_story {
    ($script:expr) => {
        insta::with_settings!({ omit_expression => true, prepend_module_to_snapshot => false }, {
            insta::assert_snapshot!($script.transcript)
        })
    };
}
use assert_story;
