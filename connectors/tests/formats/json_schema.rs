use serde_json::{Value, json};
use tranche_connectors::schema::to_sql;

use crate::registry_stub::Registry;
use crate::support::*;

async fn source(schema: Value) -> String {
    let registry = Registry::start().await;
    let address = json!({"properties": {"zip": {"$ref": "#/$defs/zip"}}, "$defs": {"zip": {"type": "integer"}}});
    registry.add("address", json!({"schemaType": "JSON", "schema": address.to_string()}));
    let references = json!([{"name": "address.json", "subject": "address", "version": 1}]);
    registry.add("t-value", json!({"schemaType": "JSON", "schema": schema.to_string(), "references": references}));
    registry.source("t", "format = 'json'")
}

#[tokio::test]
async fn every_property_is_a_column_however_the_schema_combines_them() {
    let with = |name: &str, kind: &str| json!({"properties": {name: {"type": kind}}});
    let (a, b) = (with("a", "integer"), with("b", "boolean"));
    let only = |schema: Value| json!({"properties": {"v": schema}});
    let both = "a BIGINT, b BOOLEAN";
    for (schema, expected) in [
        (json!({"allOf": [a, {"$ref": "#/$defs/a%20b"}], "$defs": {"a b": b}}), both),
        (json!({"properties": a["properties"], "$ref": "#/$defs/b", "$defs": {"b": b}}), both),
        (json!({"properties": a["properties"], "oneOf": [b, {"required": ["a"]}]}), both),
        (json!({"properties": a["properties"], "if": {"required": ["a"]}, "then": b}), both),
        (json!({"anyOf": [a, b]}), both),
        (json!({"type": "array", "items": a}), "a BIGINT"),
        (json!({"oneOf": [a, with("a", "string")]}), "a TEXT"),
        (json!({"allOf": [with("a", "number"), a, {"properties": {"a": {"minimum": 1}}}]}), "a BIGINT"),
        (only(json!({"allOf": [{"$ref": "address.json"}]})), "v STRUCT<zip BIGINT>"),
        (only(json!({"$ref": "address.json#/$defs/zip"})), "v BIGINT"),
        (only(json!({"type": "integer", "oneOf": [{"const": 1}, {"const": 2}]})), "v BIGINT"),
        (only(json!({"oneOf": [a, b]})), "v TEXT"),
        (only(json!({"allOf": [a, {"$ref": "absent.json"}]})), "v TEXT"),
        (only(json!({"$ref": "#"})), "v TEXT"),
    ] {
        assert_eq!(to_sql(&resolve(&source(schema.clone()).await).await.unwrap().schema()), expected, "{schema}");
    }
    assert!(refusal(&source(json!({"allOf": [a, {"$ref": "absent.json"}]})).await).await.contains("$ref"));
}
