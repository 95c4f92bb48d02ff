use super::grammar;

#[test]
fn the_grammar_is_consistent() {
    grammar().debug_assert();
}

#[test]
fn the_reference_names_every_command_and_flag() {
    let reference = include_str!("../../docs/commands.md");
    for command in grammar().get_subcommands() {
        assert!(reference.contains(&format!("tranche {}", command.get_name())), "{}", command.get_name());
        for flag in command.get_arguments().filter(|flag| !flag.is_hide_set()).filter_map(|flag| flag.get_long()) {
            assert!(reference.contains(&format!("--{flag}")), "--{flag} of {}", command.get_name());
        }
    }
}

#[test]
fn the_reference_names_every_key_of_the_job_file() {
    let reference = include_str!("../../docs/job-file.md");
    for key in tranche_common::job::KEYS.iter().flat_map(|(_, keys)| keys.iter()) {
        let forms = [format!("`{key}`"), format!("`[{key}]`"), format!("`[{key}.NAME]`")];
        assert!(forms.iter().any(|form| reference.contains(form)), "{key}");
    }
}
