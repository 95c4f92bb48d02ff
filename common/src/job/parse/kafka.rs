//! `[kafka]`, its overrides, and Kafka's rules for names.

use crate::Result;
use crate::job::reader::{Field, Section};
use crate::job::secret::KafkaSettings;

/// Properties whose job the engine does itself, and what to write in their place.
const REPLACED: [(&str, &str); 6] = [
    ("group.id", "set `group` at the top of the file"),
    ("auto.offset.reset", "set `start` and `on_data_loss` in [source.NAME]"),
    ("enable.auto.commit", "offsets are committed to `checkpoint`, and mirrored to `group`"),
    ("auto.commit.enable", "offsets are committed to `checkpoint`, and mirrored to `group`"),
    ("enable.auto.offset.store", "offsets are committed to `checkpoint`, and mirrored to `group`"),
    ("transactional.id", "set `guarantee` in [sink]; transactional ids come from the job's `name`"),
];
const PATH_PROPERTIES: [&str; 8] = [
    "ssl.ca.location",
    "ssl.certificate.location",
    "ssl.key.location",
    "ssl.keystore.location",
    "ssl.crl.location",
    "sasl.kerberos.keytab",
    "sasl.oauthbearer.token.file",
    "https.ca.location",
];

pub(super) struct Property<'a> {
    pub name: String,
    pub value: String,
    pub field: Field<'a>,
}

/// `base` with the properties of `owner`'s `kafka` table laid over it.
pub(super) fn settings(owner: &Section<'_>, base: &KafkaSettings) -> Result<KafkaSettings> {
    let mut settings = base.clone();
    settings.0.extend(properties(owner)?.into_iter().map(|property| (property.name, property.value)));
    Ok(settings)
}

pub(super) fn properties<'a>(owner: &Section<'a>) -> Result<Vec<Property<'a>>> {
    let mut properties = Vec::new();
    if let Some(section) = owner.optional("kafka", Field::section)? {
        add_properties(&section, "", &mut properties)?;
    }
    Ok(properties)
}

/// An unquoted `bootstrap.servers` is a nested table to TOML, and the same property to a user.
fn add_properties<'a>(section: &Section<'a>, prefix: &str, properties: &mut Vec<Property<'a>>) -> Result<()> {
    for field in section.fields() {
        let property = format!("{prefix}{}", field.key);
        if field.is_table() {
            add_properties(&field.section()?, &format!("{property}."), properties)?;
            continue;
        }
        if let Some((_, remedy)) = REPLACED.iter().find(|(name, _)| *name == property) {
            return Err(field.key_error(format!("Tranche sets `{property}` itself")).remedy(remedy));
        }
        let mut value = field.list(Field::scalar)?.join(",");
        if PATH_PROPERTIES.contains(&property.as_str()) && !value.is_empty() && value != "probe" {
            value = field.local_path(&value)?.to_string_lossy().into_owned();
        }
        if property == "isolation.level" {
            field.choice(&[("read_committed", ()), ("read_uncommitted", ())])?;
        }
        properties.push(Property { name: property, value, field });
    }
    Ok(())
}

/// The settings of a source or sink, which must name a broker.
pub fn read_client_settings(owner: &Section<'_>, base: &KafkaSettings) -> Result<KafkaSettings> {
    let settings = settings(owner, base)?;
    if settings.bootstrap().trim().is_empty() {
        return Err(owner
            .error("no Kafka broker is named")
            .remedy("add a [kafka] section with \"bootstrap.servers\" = \"HOST:9092\""));
    }
    Ok(settings)
}

pub(super) fn is_name(name: &str, max_length: usize) -> bool {
    let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || matches!(letter, '.' | '_' | '-');
    (1..=max_length).contains(&name.len()) && name.chars().all(is_allowed) && name != "." && name != ".."
}

pub fn read_topic(field: &Field<'_>) -> Result<String> {
    checked_topic(field.text()?, field)
}

pub(super) fn checked_topic(name: String, field: &Field<'_>) -> Result<String> {
    if is_name(&name, 249) {
        return Ok(name);
    }
    Err(field
        .error("is not a topic's name")
        .remedy("a topic has up to 249 letters, digits, `.`, `_` and `-`; list several as [\"a\", \"b\"]"))
}
