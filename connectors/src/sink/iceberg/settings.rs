//! The keys of an Iceberg sink.

use tranche_common::Result;
use tranche_common::job::{Field, Secret, Section, SinkScope};
use url::Url;

use super::FORMAT;
use super::partitioning::PartitionTerm;
use crate::sink::staged::settings::FileSettings;

pub(super) const KEYS: &[&str] = &[
    "type",
    "catalog",
    "warehouse",
    "prefix",
    "table",
    "partition_by",
    "token",
    "credential",
    "oauth_url",
    "scope",
    "publish_every",
    "file_size",
    "add_columns",
];

#[derive(Debug, PartialEq)]
pub(super) struct IcebergSettings {
    pub catalog: CatalogSettings,
    /// Absent if the table's own partitioning is to be used, whatever it is.
    pub partition_by: Option<Vec<PartitionTerm>>,
    pub files: FileSettings,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct CatalogSettings {
    pub url: Url,
    pub warehouse: Option<String>,
    /// What routes have after `/v1`, unless the catalog says otherwise.
    pub prefix: Option<String>,
    pub namespace: Vec<String>,
    pub name: String,
    pub sign_in: Option<SignIn>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum SignIn {
    Token(Secret),
    /// OAuth's client credentials. With no `url`, the catalog gives the tokens.
    Credential {
        id_and_secret: Secret,
        url: Option<Url>,
        scope: String,
    },
}

impl IcebergSettings {
    pub fn parse(section: &Section<'_>, scope: &SinkScope<'_>) -> Result<Self> {
        let table = section.require("table", "table = \"NAMESPACE.NAME\"")?;
        let mut namespace = Vec::from_iter(table.text()?.split('.').map(str::to_owned));
        let name = namespace.pop().unwrap_or_default();
        if namespace.is_empty()
            || namespace.iter().chain([&name]).any(|part| part.is_empty() || part.contains(char::is_control))
        {
            return Err(table.error("must have a namespace and a name").remedy("write it like \"shop.orders\""));
        }
        let catalog = CatalogSettings {
            url: http_url(&section.require("catalog", "the REST catalog's URL, like catalog = \"http://HOST:8181\"")?)?,
            warehouse: section.optional("warehouse", Field::text)?,
            prefix: section.optional("prefix", Field::text)?,
            namespace,
            name,
            sign_in: sign_in(section)?,
        };
        let term = |field: &Field<'_>| {
            PartitionTerm::parse(&field.text()?).ok_or_else(|| {
                field.error("has a transform that Iceberg does not").remedy(
                    "give a column, or year(ts), month(ts), day(ts), hour(ts), bucket(16, id) or truncate(4, name)",
                )
            })
        };
        let partition_by = section.optional("partition_by", |terms| terms.list(term))?;
        Ok(Self { catalog, partition_by, files: FileSettings::parse(section, scope, FORMAT)? })
    }

    /// The table, whichever address its catalog has.
    pub fn place(&self) -> String {
        let CatalogSettings { warehouse, prefix, .. } = &self.catalog;
        let (warehouse, prefix) = (warehouse.as_deref().unwrap_or_default(), prefix.as_deref().unwrap_or_default());
        format!("{warehouse} {prefix} {}", self.catalog.table())
    }
}

impl CatalogSettings {
    pub fn table(&self) -> String {
        format!("{}.{}", self.namespace.join("."), self.name)
    }
}

fn sign_in(section: &Section<'_>) -> Result<Option<SignIn>> {
    let Some(credential) = section.optional("credential", Field::text)? else {
        section.refuse(&["oauth_url", "scope"], "is only for `credential`", "add one, or remove this")?;
        return section.optional("token", |token| Ok(SignIn::Token(Secret::new(token.text()?.trim()))));
    };
    section.refuse(&["token"], "cannot stand beside `credential`", "keep one of them")?;
    Ok(Some(SignIn::Credential {
        id_and_secret: Secret::new(credential.trim()),
        url: section.optional("oauth_url", http_url)?,
        scope: section.optional("scope", Field::text)?.unwrap_or_else(|| "catalog".to_owned()),
    }))
}

fn http_url(field: &Field<'_>) -> Result<Url> {
    match Url::parse(&field.text()?) {
        Ok(url) if url.password().is_some() => Err(field
            .locate_without_value(tranche_common::Error::bad_job("a catalog's URL cannot hold a password"))
            .remedy("use `token` or `credential`")),
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        _ => Err(field
            .error("is not an HTTP URL")
            .remedy("only REST catalogs are spoken to: write it like \"https://HOST:8181\"")),
    }
}
