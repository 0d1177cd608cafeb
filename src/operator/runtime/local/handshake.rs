//! Checks a webhook's certificate as the API server would. With `failurePolicy: Ignore`, nothing else shows a wrong one.

use std::{
    net::{Ipv4Addr, TcpStream},
    sync::Arc,
    time::Duration,
};

use anyhow::{Result, bail};
use base64::{Engine, prelude::BASE64_STANDARD};
use rustls::{
    CertificateError, ClientConfig, ClientConnection, RootCertStore,
    client::verify_server_name,
    pki_types::{CertificateDer, ServerName, pem::PemObject},
    server::ParsedCertificate,
};

use crate::{deadline, tools::crypto_provider};

/// Fails only for what Go refuses too. rustls is stricter about a certificate's form.
pub(super) fn verify(port: u16, host: &str, ca_bundle: &str) -> Result<()> {
    let (pem, mut roots) =
        (BASE64_STANDARD.decode(ca_bundle.replace(['\r', '\n'], ""))?, RootCertStore::empty());
    let (bundle, name) = (
        Vec::from_iter(CertificateDer::pem_slice_iter(&pem).flatten()),
        ServerName::try_from(host.to_owned())?,
    );
    // Go also trusts a server's own certificate in the bundle, whoever has signed it.
    let is_the_servers = |certificate| {
        ParsedCertificate::try_from(certificate).and_then(|it| verify_server_name(&it, &name)).is_ok()
    };
    if bundle.iter().any(is_the_servers) || roots.add_parsable_certificates(bundle.clone()).1 > 0 {
        return Ok(());
    }
    let config = ClientConfig::builder_with_provider(Arc::new(crypto_provider()))
        .with_safe_default_protocol_versions()?;
    let config = Arc::new(config.with_root_certificates(roots).with_no_client_auth());
    let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    stream.set_read_timeout(Some(deadline::scaled(Duration::from_secs(10))))?;
    let mut connection = ClientConnection::new(config, name)?;
    let error = connection.complete_io(&mut stream).err();
    connection.send_close_notify();
    let _ = connection.write_tls(&mut stream);
    match error.as_ref().and_then(|error| error.get_ref()?.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(
            CertificateError::UnknownIssuer | CertificateError::BadSignature,
        )) => {
            bail!("the operator's certificate is not signed by the webhook's caBundle")
        }
        Some(rustls::Error::InvalidCertificate(
            wrong @ (CertificateError::NotValidForNameContext { .. }
            | CertificateError::ExpiredContext { .. }),
        )) => bail!("{wrong}"),
        Some(rustls::Error::InvalidMessage(_)) => bail!("the operator does not speak TLS on that port"),
        _ => Ok(()),
    }
}
