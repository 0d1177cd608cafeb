//! cert-manager's work, for a cluster without it: Secrets for `Certificate` objects, and the injected CA.

use std::{fs, path::Path};

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use rcgen::{BasicConstraints, CertificateParams, DistinguishedName, DnType, IsCa, Issuer, KeyPair};
use serde_json::{Value, json};

use super::manifests::client_configs;
use crate::{manifest::describe, tools::cache};

pub(super) const API_VERSION: &str = "cert-manager.io/v1";

pub(crate) fn is_of_cert_manager(object: &Value) -> bool {
    object["apiVersion"].as_str().is_some_and(|version| version.starts_with("cert-manager.io/"))
        && matches!(object["kind"].as_str(), Some("Certificate" | "Issuer" | "ClusterIssuer"))
}

/// Replaces each `Certificate` by its Secret, drops the issuers, and injects the CA where it is asked for.
///
/// One CA signs them all. The keys are kept in `dir`, so that an operator on a kept cluster is not restarted.
pub(super) fn issue(objects: &mut Vec<Value>, dir: &Path) -> Result<()> {
    let certificates = objects.iter().filter(|object| is_of_cert_manager(object));
    let issued: Vec<_> = certificates.map(|object| object["spec"]["secretName"].clone()).collect();
    let asks_for_ca = |object: &Value| {
        let annotations = &object["metadata"]["annotations"];
        // Any other Secret has a CA of its own.
        let secret = annotations["cert-manager.io/inject-ca-from-secret"]
            .as_str()
            .and_then(|path| path.rsplit('/').next());
        annotations["cert-manager.io/inject-ca-from"].is_string()
            || secret.is_some_and(|name| issued.contains(&json!(name)))
    };
    if !objects.iter().any(|object| is_of_cert_manager(object) || asks_for_ca(object)) {
        return Ok(());
    }
    let authority = params_of(&json!({"commonName": "kind-e2e for cert-manager", "isCA": true}))?;
    let [ca, ca_key] = kept(dir, "ca", |key| Ok(authority.self_signed(key)?.pem()))?;
    let (issuer, ca) = (Issuer::new(authority, KeyPair::from_pem(&ca_key)?), BASE64_STANDARD.encode(ca));

    objects.retain(|object| !is_of_cert_manager(object) || object["kind"] == "Certificate");
    for object in objects {
        if is_of_cert_manager(object) {
            *object = secret_of(object, &issuer, &ca, dir)
                .with_context(|| format!("cannot issue {}", describe(object)))?;
        } else if asks_for_ca(object) && object["kind"] == "APIService" {
            object["spec"]["caBundle"] = json!(ca);
        } else if asks_for_ca(object) {
            client_configs(object).into_iter().for_each(|client| client["caBundle"] = json!(ca));
        }
    }
    Ok(())
}

fn secret_of(certificate: &Value, issuer: &Issuer<'_, KeyPair>, ca: &str, dir: &Path) -> Result<Value> {
    let spec = &certificate["spec"];
    let sign = |key: &KeyPair| Ok(params_of(spec)?.signed_by(key, issuer)?.pem());
    let [chain, key] =
        kept(dir, &cache::fingerprint([spec.to_string()]), sign)?.map(|pem| BASE64_STANDARD.encode(pem));
    let mut metadata = spec["secretTemplate"].as_object().cloned().unwrap_or_default();
    metadata.insert("name".to_owned(), json!(spec["secretName"].as_str().context("it has no `secretName`")?));
    metadata
        .extend(certificate["metadata"].get("namespace").map(|name| ("namespace".to_owned(), name.clone())));
    Ok(json!({
        "apiVersion": "v1", "kind": "Secret", "metadata": metadata,
        "type": "kubernetes.io/tls",
        "data": {"tls.crt": chain, "tls.key": key, "ca.crt": ca},
    }))
}

fn params_of(spec: &Value) -> Result<CertificateParams> {
    let lists = [&spec["dnsNames"], &spec["ipAddresses"]].into_iter().filter_map(Value::as_array);
    let hosts: Vec<_> = lists.flatten().filter_map(Value::as_str).map(str::to_owned).collect();
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, spec["commonName"].as_str().unwrap_or("operator"));
    if spec["isCA"] == true {
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    }
    Ok(params)
}

/// A certificate and its key as PEM. They are made by `sign` if `dir` does not have them yet.
fn kept(dir: &Path, name: &str, sign: impl FnOnce(&KeyPair) -> Result<String>) -> Result<[String; 2]> {
    let path = dir.join(format!("certificate-{name}.json"));
    if let Some(pair) = fs::read(&path).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok()) {
        return Ok(pair);
    }
    let key = KeyPair::generate()?;
    let pair = [sign(&key)?, key.serialize_pem()];
    fs::write(path, serde_json::to_vec(&pair)?)?;
    Ok(pair)
}
