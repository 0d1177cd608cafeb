//! cert-manager's work, for a cluster without it: Secrets for `Certificate` objects, and the injected CA.

use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use rcgen::{BasicConstraints, CertificateParams, DistinguishedName, DnType, IsCa, Issuer, KeyPair};
use serde_json::{Value, json};

use super::{declared::Declared, manifests::client_configs};
use crate::{
    manifest::describe,
    tools::{cache, items, namespace_of, text},
};

pub(super) const API_VERSION: &str = "cert-manager.io/v1";

pub(crate) fn is_of_cert_manager(object: &Value) -> bool {
    object["apiVersion"].as_str().is_some_and(|version| version.starts_with("cert-manager.io/"))
        && matches!(object["kind"].as_str(), Some("Certificate" | "Issuer" | "ClusterIssuer"))
}

/// Follows references as cert-manager does. One that leads nowhere is an error, where cert-manager would wait for ever.
pub(super) struct StandIn<'a> {
    pub declared: &'a Declared,
    /// The namespace of the objects that name none.
    pub namespace: &'a str,
    /// The keys are kept here, so that an operator on a kept cluster is not restarted.
    pub dir: &'a Path,
}

/// A certificate, its key and the root that vouches for it, as PEM.
struct Issued {
    params: CertificateParams,
    certificate: String,
    key: String,
    root: String,
}

impl StandIn<'_> {
    /// Replaces each `Certificate` by its Secret, drops the issuers, and injects the CA where it is asked for.
    pub fn issue(&self, objects: &mut Vec<Value>) -> Result<()> {
        objects.retain(|object| !is_of_cert_manager(object) || object["kind"] == "Certificate");
        for object in objects {
            if is_of_cert_manager(object) {
                *object = self
                    .secret_of(object)
                    .with_context(|| format!("cert-manager could not issue {}", describe(object)))?;
            } else if object["kind"] == "APIService" || !client_configs(object).is_empty() {
                let ca = self
                    .ca_for(object)
                    .with_context(|| format!("cert-manager could not give {} its CA", describe(object)))?;
                let Some(ca) = ca else { continue };
                if object["kind"] == "APIService" {
                    object["spec"]["caBundle"] = json!(ca);
                }
                client_configs(object).into_iter().for_each(|client| client["caBundle"] = json!(ca));
            }
        }
        Ok(())
    }

    /// The CA that an object's annotation asks for, in base64. `None` if only a running operator could provide it.
    fn ca_for(&self, object: &Value) -> Result<Option<String>> {
        let target = |annotation: &str| {
            let path = object["metadata"]["annotations"][annotation].as_str()?;
            Some(
                path.split_once('/')
                    .with_context(|| format!("{annotation} is {path:?}; write it as NAMESPACE/NAME")),
            )
        };
        if let Some((namespace, name)) = target("cert-manager.io/inject-ca-from").transpose()? {
            let certificate =
                self.declared.find("Certificate", Some(namespace), name).with_context(|| {
                    let hint = self.declared.hint("Certificate");
                    format!("inject-ca-from names the Certificate {namespace}/{name}, and {hint}")
                })?;
            return Ok(Some(BASE64_STANDARD.encode(self.sign(certificate, 0)?.root)));
        }
        let Some((namespace, name)) = target("cert-manager.io/inject-ca-from-secret").transpose()? else {
            return Ok(None);
        };
        let secret = match self.certificate_behind(Some(namespace), name) {
            Some(certificate) => Some(self.secret_of(certificate)?),
            None => self.declared.find("Secret", Some(namespace), name).cloned(),
        };
        let Some(secret) = secret else {
            ensure!(
                self.declared.grants(&["create"], "secrets"),
                "inject-ca-from-secret names the Secret {namespace}/{name}, which no Certificate makes and no role allows creating"
            );
            return Ok(None);
        };
        ensure!(
            secret["metadata"]["annotations"]["cert-manager.io/allow-direct-injection"] == "true",
            "the Secret {namespace}/{name} lacks the annotation cert-manager.io/allow-direct-injection: \"true\""
        );
        let plain = secret["stringData"]["ca.crt"].as_str().map(|pem| BASE64_STANDARD.encode(pem));
        Ok(plain.or(secret["data"]["ca.crt"].as_str().map(str::to_owned)))
    }

    fn certificate_behind(&self, namespace: Option<&str>, secret: &str) -> Option<&Value> {
        self.declared.of_kind("Certificate").rfind(|certificate| {
            certificate["spec"]["secretName"] == secret
                && namespace.is_none_or(|it| certificate["metadata"]["namespace"] == it)
        })
    }

    fn secret_of(&self, certificate: &Value) -> Result<Value> {
        let (spec, issued) = (&certificate["spec"], self.sign(certificate, 0)?);
        let [chain, key, root] =
            [issued.certificate, issued.key, issued.root].map(|pem| BASE64_STANDARD.encode(pem));
        let mut metadata = spec["secretTemplate"].as_object().cloned().unwrap_or_default();
        let name = spec["secretName"].as_str().context("it has no `secretName`")?;
        metadata.insert("name".to_owned(), json!(name));
        if let Some(namespace) = certificate["metadata"].get("namespace") {
            metadata.insert("namespace".to_owned(), namespace.clone());
        }
        Ok(json!({
            "apiVersion": "v1", "kind": "Secret", "metadata": metadata,
            "type": "kubernetes.io/tls",
            "data": {"tls.crt": chain, "tls.key": key, "ca.crt": root},
        }))
    }

    /// `depth` counts the certificates that this one signs, directly or not.
    fn sign(&self, certificate: &Value, depth: usize) -> Result<Issued> {
        ensure!(depth < 10, "its issuers sign each other in a circle");
        let (spec, namespace) = (&certificate["spec"], namespace_of(certificate, self.namespace));
        let (params, signer) = (params_of(spec)?, self.signer(&spec["issuerRef"], namespace, depth)?);
        let signers = signer.as_ref().map_or("", |signer| &signer.certificate);
        let identity = cache::fingerprint([&spec.to_string(), namespace, signers]);
        let [own, key] = kept(self.dir, &identity, |key| {
            let Some(signer) = &signer else { return Ok(params.self_signed(key)?.pem()) };
            let issuer = Issuer::from_params(&signer.params, KeyPair::from_pem(&signer.key)?);
            Ok(params.signed_by(key, &issuer)?.pem())
        })?;
        let between = signer.iter().filter(|signer| signer.certificate != signer.root);
        let chain = own.clone() + &between.map(|signer| signer.certificate.as_str()).collect::<String>();
        Ok(Issued { params, certificate: chain, key, root: signer.map_or(own, |signer| signer.root) })
    }

    /// The CA behind an `issuerRef`. `None` if the issuer lets each certificate sign itself.
    fn signer(&self, reference: &Value, namespace: &str, depth: usize) -> Result<Option<Issued>> {
        let (kind, name) = (reference["kind"].as_str().unwrap_or("Issuer"), text(&reference["name"]));
        let place = Some(namespace).filter(|_| kind != "ClusterIssuer");
        if reference["group"].as_str().is_none_or(|group| matches!(group, "" | "cert-manager.io")) {
            let issuer = self.declared.find(kind, place, name).with_context(|| {
                let advice = "correct the reference, or add the issuer to `manifests`";
                format!("it names the {kind} {name}, and {}; {advice}", self.declared.hint(kind))
            })?;
            if issuer["spec"]["selfSigned"].is_object() {
                return Ok(None);
            }
            if let Some(secret) = issuer["spec"]["ca"]["secretName"].as_str() {
                if let Some(authority) = self.certificate_behind(place, secret) {
                    ensure!(
                        authority["spec"]["isCA"] == true,
                        "the {kind} {name} signs with {}, which lacks `isCA: true`",
                        describe(authority)
                    );
                    return self.sign(authority, depth + 1).map(Some);
                }
                ensure!(
                    self.declared.find("Secret", place, secret).is_some(),
                    "the {kind} {name} signs with the Secret {secret}, which neither a Certificate nor the manifests make"
                );
            }
        }
        // ACME, Vault, an external issuer and a given key pair each get a CA that stands in for theirs.
        let params = params_of(&json!({"commonName": format!("kind-e2e for {name}"), "isCA": true}))?;
        let identity = cache::fingerprint([kind, place.unwrap_or_default(), name]);
        let [certificate, key] = kept(self.dir, &identity, |key| Ok(params.self_signed(key)?.pem()))?;
        Ok(Some(Issued { params, root: certificate.clone(), certificate, key }))
    }
}

fn params_of(spec: &Value) -> Result<CertificateParams> {
    let hosts = items(&spec["dnsNames"]).chain(items(&spec["ipAddresses"]));
    let hosts: Vec<_> = hosts.filter_map(Value::as_str).map(str::to_owned).collect();
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name = DistinguishedName::new();
    let name = spec["commonName"].as_str().or(spec["secretName"].as_str()).unwrap_or("operator");
    params.distinguished_name.push(DnType::CommonName, name);
    params.use_authority_key_identifier_extension = true;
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

#[cfg(test)]
mod tests {
    use super::*;

    const MANIFESTS: &str = "
{apiVersion: cert-manager.io/v1, kind: Issuer, metadata: {name: own}, spec: {selfSigned: {}}}
---
{apiVersion: cert-manager.io/v1, kind: Certificate, metadata: {name: root}, spec: {secretName: root-tls, isCA: true, issuerRef: {name: own}}}
---
{apiVersion: cert-manager.io/v1, kind: Issuer, metadata: {name: signer}, spec: {ca: {secretName: 'root-tls'}}}
---
{apiVersion: cert-manager.io/v1, kind: Certificate, metadata: {name: serving}, spec: {secretName: tls, issuerRef: {name: 'signer'}}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: hooks, annotations: {cert-manager.io/inject-ca-from: op/serving}}
webhooks: [{clientConfig: {}}]";

    fn issue(text: &str) -> Result<Vec<Value>> {
        let (mut objects, mut declared, dir) =
            (crate::manifest::objects(text)?, Declared::default(), tempfile::tempdir()?);
        declared.add(&objects, "op");
        StandIn { declared: &declared, namespace: "op", dir: dir.path() }
            .issue(&mut objects)
            .map(|()| objects)
    }

    #[test]
    fn the_injected_ca_is_the_root_of_the_named_certificate() {
        let [root, serving, hooks] = &issue(MANIFESTS).unwrap()[..] else { panic!() };
        assert_eq!(serving["data"]["ca.crt"], root["data"]["tls.crt"]);
        assert_eq!(hooks["webhooks"][0]["clientConfig"]["caBundle"], root["data"]["tls.crt"]);
    }

    #[test]
    fn a_reference_that_leads_nowhere_is_named() {
        for (right, wrong, cause) in [
            (
                "op/serving",
                "system/serving",
                "the Certificate system/serving, and the manifests have op/root, op/serving",
            ),
            ("op/serving", "serving", "NAMESPACE/NAME"),
            ("from: op/serving", "from-secret: op/tls", "allow-direct-injection"),
            ("from: op/serving", "from-secret: op/typo", "names the Secret op/typo"),
            ("'signer'", "other", "names the Issuer other"),
            ("'signer'", "signer, kind: ClusterIssuer", "the manifests have no ClusterIssuer"),
            ("{name: signer}", "{name: signer, namespace: elsewhere}", "names the Issuer signer"),
            ("'root-tls'", "gone", "signs with the Secret gone"),
            ("isCA: true", "isCA: false", "lacks `isCA: true`"),
            ("issuerRef: {name: own}", "issuerRef: {name: signer}", "in a circle"),
        ] {
            let error = format!("{:#}", issue(&MANIFESTS.replace(right, wrong)).unwrap_err());
            assert!(error.contains(cause), "{wrong}: {error}");
        }
    }
}
