//! Lets rustls use a client certificate of X.509 version 1, as `openssl x509 -req` and MicroK8s make them.
//!
//! rustls parses the certificate only to compare it with the key, and cannot parse that version. It leaves
//! the comparison to the server if the key does not tell its public half.

use std::sync::Arc;

use rustls::{
    Error, SignatureAlgorithm, SignatureScheme,
    crypto::{CryptoProvider, KeyProvider},
    pki_types::PrivateKeyDer,
    sign::{Signer, SigningKey},
};

use crate::tools::crypto_provider;

pub(super) fn provider() -> CryptoProvider {
    CryptoProvider { key_provider: &Loader, ..crypto_provider() }
}

#[derive(Debug)]
struct Loader;

impl KeyProvider for Loader {
    fn load_private_key(&self, key: PrivateKeyDer<'static>) -> Result<Arc<dyn SigningKey>, Error> {
        Ok(Arc::new(OnlySigns(crypto_provider().key_provider.load_private_key(key)?)))
    }
}

#[derive(Debug)]
struct OnlySigns(Arc<dyn SigningKey>);

impl SigningKey for OnlySigns {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        self.0.choose_scheme(offered)
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        self.0.algorithm()
    }
}

#[cfg(test)]
mod tests {
    use rustls::sign::CertifiedKey;

    use super::*;

    #[test]
    fn the_certificate_is_not_parsed() {
        let key = || PrivateKeyDer::try_from(rcgen::KeyPair::generate().unwrap().serialize_der()).unwrap();
        let load =
            |provider| CertifiedKey::from_der(vec![b"beyond rustls".to_vec().into()], key(), &provider);
        assert!(load(provider()).is_ok() && load(crypto_provider()).is_err());
    }
}
