//! One throwaway certificate authority for each cluster.

use std::{fs::File, io::Write, os::unix::fs::OpenOptionsExt, path::Path};

use anyhow::Result;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, ExtendedKeyUsagePurpose,
    IsCa, KeyPair, KeyUsagePurpose,
};
use serde_json::json;

use super::audit::OPERATOR;
use crate::tools::random_token;

pub(super) const KUBECONFIG: &str = "admin.kubeconfig";

/// The names by which a pod reaches the API server.
pub(crate) const SERVICE_NAMES: [&str; 4] =
    ["kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc.cluster.local"];

/// Writes `ca.crt`, the pairs `server.*` and `etcd-client.*`, `tokens.key`, `tokens.pub`, `users.csv` and a kubeconfig.
pub(super) fn generate(dir: &Path, api_port: u16) -> Result<()> {
    let write = |name: &str, text: String| {
        let mut file =
            File::options().write(true).create(true).truncate(true).mode(0o600).open(dir.join(name))?;
        file.write_all(text.as_bytes())
    };

    let mut authority = subject("kind-e2e", &[])?;
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
    let authority = CertifiedIssuer::self_signed(authority, new_key()?)?;
    write("ca.crt", authority.pem())?;

    let mut server = subject("server", &[&["127.0.0.1", "localhost"], &SERVICE_NAMES[..]].concat())?;
    // etcd also presents its certificate as a client, to itself.
    server.extended_key_usages =
        vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
    let mut client = subject("etcd-client", &[])?;
    client.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
    for (name, mut params) in [("server", server), ("etcd-client", client)] {
        // From 3.13 on, Python refuses a certificate without these.
        params.use_authority_key_identifier_extension = true;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        let key = new_key()?;
        write(&format!("{name}.crt"), params.signed_by(&key, &authority)?.pem())?;
        write(&format!("{name}.key"), key.serialize_pem())?;
    }

    let tokens = new_key()?;
    write("tokens.key", tokens.serialize_pem())?;
    write("tokens.pub", tokens.public_key_pem())?;

    let cluster = json!({"server": format!("https://127.0.0.1:{api_port}"), "certificate-authority": dir.join("ca.crt")});
    // The admin has a token, because fabric8's Java client takes any PKCS #8 key for RSA.
    let token = random_token()?;
    let operator = format!("{},{OPERATOR},{OPERATOR},system:masters", random_token()?);
    write("users.csv", format!("{token},admin,admin,system:masters\n{operator}\n"))?;
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "bare", "cluster": cluster}],
        "users": [{"name": "admin", "user": {"token": token}}],
        "contexts": [{"name": "bare", "context": {"cluster": "bare", "user": "admin"}}],
        "current-context": "bare",
    });
    Ok(write(KUBECONFIG, kubeconfig.to_string())?)
}

/// Makes a P-256 key. Each watch takes a handshake, and P-384 is slow.
fn new_key() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?)
}

fn subject(name: &str, hosts: &[&str]) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(hosts.iter().map(|host| (*host).to_owned()).collect::<Vec<_>>())?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    Ok(params)
}
