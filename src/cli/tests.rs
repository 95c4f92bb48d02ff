use super::grammar;

#[test]
fn the_grammar_is_consistent() {
    grammar().debug_assert();
}

#[test]
fn the_reference_names_every_command_and_flag() {
    let reference = include_str!("../../docs/commands.md");
    let words: Vec<&str> = reference.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '-').collect();
    let grammar = grammar();
    for command in grammar.get_subcommands() {
        assert!(reference.contains(&format!("tranche {}", command.get_name())), "{}", command.get_name());
        let flags = command.get_arguments().chain(grammar.get_arguments());
        for flag in flags.filter(|flag| !flag.is_hide_set()).filter_map(|flag| flag.get_long()) {
            assert!(words.contains(&format!("--{flag}").as_str()), "--{flag} of {}", command.get_name());
        }
    }
}

#[test]
fn every_command_shows_an_example() {
    for command in grammar().get_subcommands() {
        let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        assert!(help.contains(&format!("tranche {}", command.get_name())), "{}", command.get_name());
    }
}

#[test]
fn the_reference_names_every_key_of_the_job_file() {
    let reference = include_str!("../../docs/job-file.md");
    for key in tranche_connectors::job_keys().into_iter().flat_map(|group| group.keys) {
        let forms = [format!("`{key}`"), format!("`[{key}]`"), format!("`[{key}.NAME]`")];
        assert!(forms.iter().any(|form| reference.contains(form)), "{key}");
    }
}
