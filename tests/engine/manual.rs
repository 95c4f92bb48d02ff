//! The manual's links, and its generated page.

use std::fs;
use std::path::{Path, PathBuf};

use crate::lab::{Running, tranche};

fn pages_under(folder: &Path) -> Vec<PathBuf> {
    let mut pages = Vec::new();
    for entry in fs::read_dir(folder).unwrap().flatten() {
        let (path, name) = (entry.path(), entry.file_name().to_string_lossy().into_owned());
        if entry.file_type().unwrap().is_dir() && !name.starts_with('.') && name != "target" {
            pages.extend(pages_under(&path));
        } else if name.ends_with(".md") {
            pages.push(path);
        }
    }
    pages
}

/// The page without its fenced blocks.
fn prose(page: &Path) -> String {
    fs::read_to_string(page).unwrap().split("```").step_by(2).collect()
}

/// The names that GitHub gives to the page's headings.
fn anchors(page: &Path) -> Vec<String> {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.chars().filter(|letter| letter.is_alphanumeric() || "-_".contains(*letter)).collect()
    };
    prose(page).lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

fn leads_somewhere(page: &Path, link: &str) -> bool {
    let (file, anchor) = link.split_once('#').map_or((link, None), |(file, anchor)| (file, Some(anchor)));
    let target = if file.is_empty() { page.to_owned() } else { page.parent().unwrap().join(file) };
    target.exists() && anchor.is_none_or(|anchor| anchors(&target).iter().any(|known| known == anchor))
}

#[test]
fn every_relative_link_leads_to_a_file_and_a_heading() {
    let (mut count, mut dead) = (0, Vec::new());
    for page in pages_under(Path::new(env!("CARGO_MANIFEST_DIR"))) {
        let text = prose(&page);
        let links = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://")) {
            count += 1;
            if !leads_somewhere(&page, link) {
                dead.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(count > 0 && dead.is_empty(), "dead links, of {count}:\n{}", dead.join("\n"));
}

#[test]
fn the_page_of_functions_is_what_the_binary_writes() {
    let functions = |flags: &[&str]| Running::spawn(tranche(&[]).arg("functions").args(flags)).finish();
    let is_current = functions(&["--markdown"]).succeeds().stdout == include_str!("../../docs/functions.md");
    assert!(is_current, "run: tranche functions --markdown > docs/functions.md");
    assert!(functions(&["CONCAT", "--dialect", "spark"]).succeeds().stdout.starts_with("concat(part ANY...)"));
    assert!(functions(&["concat"]).succeeds().stdout.starts_with("concat(str"));
    assert_eq!(functions(&["no such word"]).status, Some(2));
}
