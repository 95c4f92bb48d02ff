//! How the fields of one record, or of its schema, meet the columns. Warnings use this to say why a column is null.

use std::collections::HashSet;

use super::column::{Column, Kind, path_of};

/// Columns and fields are named by their paths.
#[derive(Default)]
pub(super) struct FieldMatch {
    filled: HashSet<String>,
    /// The fields that no decoded column takes.
    unread: Vec<String>,
}

impl FieldMatch {
    pub(super) fn fill(&mut self, column: &Column) {
        self.filled.insert(column.path.clone());
    }

    /// Counts all of `column` as filled, for a value whose fields no schema lists.
    pub(super) fn fill_all(&mut self, column: &Column) {
        self.fill(column);
        column.children.iter().for_each(|child| self.fill_all(child));
    }

    pub(super) fn pass_over(&mut self, parent: &Column, name: &str) {
        self.unread.push(path_of(&parent.path, name));
    }

    pub(super) fn fills_nothing(&self) -> bool {
        self.filled.is_empty()
    }

    pub(super) fn unread(&self) -> impl Iterator<Item = &str> {
        self.unread.iter().map(String::as_str)
    }

    /// The outermost of the columns in `parent` that no field fills.
    pub(super) fn lacking<'a>(&self, parent: &'a Column) -> Vec<&'a Column> {
        let lacks = |child: &Column| parent.kind == Kind::Struct && !self.filled.contains(&child.path);
        parent.children.iter().flat_map(|child| if lacks(child) { vec![child] } else { self.lacking(child) }).collect()
    }

    /// The fields whose names differ from the column's only in case or punctuation, as `user_id` does from `USERID`.
    pub(super) fn spellings<'a>(&'a self, column: &'a Column) -> impl Iterator<Item = &'a str> {
        let letters = |path: &str| path.to_lowercase().replace(['_', '-', ' '], "");
        let wanted = letters(&column.path);
        self.unread().filter(move |path| *path != column.path && letters(path) == wanted)
    }
}
