//! Whom to trust.

use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::store::StoreError;

/// Trusts the system's roots, and those in `pems`.
pub(super) async fn connector(
    mode: SslMode,
    pems: &[Vec<u8>],
) -> Result<MakeRustlsConnect, StoreError> {
    let mut roots = RootCertStore::empty();
    for pem in pems {
        let certificates = CertificateDer::pem_slice_iter(pem).map_while(Result::ok);
        if !matches!(roots.add_parsable_certificates(certificates), (1.., 0)) {
            return Err(StoreError::Value("a root certificate is not a certificate in PEM".into()));
        }
    }
    if mode != SslMode::Disable {
        let system = tokio::task::spawn_blocking(rustls_native_certs::load_native_certs);
        roots.add_parsable_certificates(system.await.map_err(StoreError::backend)?.certs);
    }
    // Named, because a host that also builds `ring` has no default provider.
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let mut config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(StoreError::backend)?
        .with_root_certificates(roots)
        .with_no_client_auth();
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok(MakeRustlsConnect::new(config))
}
