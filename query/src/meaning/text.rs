//! Text that shares the texts that it is made of.

use std::sync::Arc;

use crate::error::{SqlResult, refusal};

/// Every journal entry and state file repeats the text.
const MAX_BYTES: usize = 1 << 20;

/// What a column is, in terms of the sources.
///
/// A `WITH` step that reads a column twice doubles the text. So a meaning shares those that it is made of, and is
/// spelled out only where the text is needed.
#[derive(Clone, Debug)]
pub(crate) struct Meaning(Arc<Text>);

#[derive(Debug, Default)]
pub(super) struct Text {
    own: String,
    /// Other meanings, each with its place in `own`.
    inserts: Vec<(usize, Meaning)>,
    /// The length of the whole text, spelled out. The count saturates.
    bytes: usize,
    /// The precedence of the outermost operator, if that is a binary one.
    precedence: Option<u8>,
}

impl Text {
    pub fn with_precedence(precedence: Option<u8>) -> Self {
        Self { precedence, ..Self::default() }
    }

    pub fn push(&mut self, text: &str) {
        self.own.push_str(text);
        self.bytes = self.bytes.saturating_add(text.len());
    }

    pub fn insert(&mut self, meaning: &Meaning) {
        self.inserts.push((self.own.len(), meaning.clone()));
        self.bytes = self.bytes.saturating_add(meaning.0.bytes);
    }

    fn spell(&self, out: &mut String) {
        let mut from = 0;
        for (place, meaning) in &self.inserts {
            out.push_str(&self.own[from..*place]);
            meaning.0.spell(out);
            from = *place;
        }
        out.push_str(&self.own[from..]);
    }
}

impl From<Text> for Meaning {
    fn from(text: Text) -> Self {
        Self(Arc::new(text))
    }
}

impl Meaning {
    pub fn word(word: &str) -> Self {
        Text { own: word.to_owned(), bytes: word.len(), ..Text::default() }.into()
    }

    pub fn between(&self, before: &str, after: &str) -> Self {
        let mut text = Text::default();
        text.push(before);
        text.insert(self);
        text.push(after);
        text.into()
    }

    /// The meaning of a column of a UNION, whatever the order of its branches.
    pub fn one_of<'a>(branches: impl Iterator<Item = &'a Self>) -> Self {
        let mut different = std::collections::BTreeMap::new();
        for branch in branches {
            let Ok(text) = branch.text() else { return branch.clone() };
            different.entry(text).or_insert(branch);
        }
        if let [only] = different.values().collect::<Vec<_>>()[..] {
            return (*only).clone();
        }
        let mut text = Text::default();
        for (place, branch) in different.into_values().enumerate() {
            text.push(if place == 0 { "(" } else { " | " });
            text.insert(branch);
        }
        text.push(")");
        text.into()
    }

    pub(super) fn precedence(&self) -> Option<u8> {
        self.0.precedence
    }

    pub fn text(&self) -> SqlResult<String> {
        let mut text = String::with_capacity(checked_length(self.0.bytes)?);
        self.0.spell(&mut text);
        Ok(text)
    }
}

/// Refuses text that is too long to store.
pub(crate) fn checked_length(bytes: usize) -> SqlResult<usize> {
    if bytes <= MAX_BYTES {
        return Ok(bytes);
    }
    Err(refusal(
        "",
        "written out in terms of the sources' columns, the keys, aggregates or window time of a GROUP BY or DISTINCT \
         are longer than the limit of 1 MiB",
        "use fewer WITH steps that read a computed column more than once, or compute it in a job of its own",
    ))
}
