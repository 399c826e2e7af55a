//! Whom to trust.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::core::lock;
use crate::store::StoreError;

/// How much of the server's certificate is checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verify {
    /// Its issuer, if a root certificate is given. Otherwise a server that passes the whole check once must always
    /// pass it, and any other server is accepted, as by `psql`.
    IfRootIsGiven,
    Issuer,
    IssuerAndName,
}

pub(super) struct Tls {
    pub is_used: bool,
    pub verify: Verify,
    /// A file of the only roots to trust.
    pub root_file: Option<String>,
    /// Roots to trust, beside the system's or the file's.
    pub root_pems: Vec<Vec<u8>>,
    /// The files of the client's certificate and key.
    pub client_files: Option<(String, String)>,
}

fn read(setting: &str, path: &str) -> Result<Vec<u8>, StoreError> {
    std::fs::read(path).map_err(|error| {
        StoreError::Value(format!("the file `{path}` of `{setting}` cannot be read: {error}"))
    })
}

fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, StoreError> {
    let found = Vec::from_iter(CertificateDer::pem_slice_iter(pem).map_while(Result::ok));
    if found.is_empty() {
        return Err(StoreError::Value("a certificate is not a certificate in PEM".into()));
    }
    Ok(found)
}

impl Tls {
    /// It reads files, and so blocks.
    pub fn connector(self) -> Result<MakeRustlsConnect, StoreError> {
        let root_file = self.root_file.as_deref().filter(|_| self.is_used);
        let mut given = Vec::new();
        for pem in root_file
            .map(|path| read("sslrootcert", path))
            .transpose()?
            .iter()
            .chain(&self.root_pems)
        {
            given.extend(certificates(pem)?);
        }
        // Anyone can get a certificate from one of the system's roots, so with those only the name proves anything.
        let checks_name = self.verify == Verify::IssuerAndName
            || root_file.is_none()
            || !self.root_pems.is_empty();
        let is_optional = self.verify == Verify::IfRootIsGiven && given.is_empty();
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(given.iter().cloned());
        if self.is_used && root_file.is_none() {
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        }
        // Named, because a host that also builds `ring` has no default provider.
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let verifier = Verifier {
            roots,
            given,
            checks_name,
            is_optional,
            has_passed: Mutex::default(),
            algorithms: provider.signature_verification_algorithms,
        };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(StoreError::backend)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match self.client_files.filter(|_| self.is_used) {
            None => builder.with_no_client_auth(),
            Some((chain, key)) => {
                let unfit = || StoreError::Value("`sslkey` is not the PEM key of `sslcert`".into());
                let key =
                    PrivateKeyDer::from_pem_slice(&read("sslkey", &key)?).map_err(|_| unfit())?;
                let chain = certificates(&read("sslcert", &chain)?)?;
                builder.with_client_auth_cert(chain, key).map_err(|_| unfit())?
            }
        };
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok(MakeRustlsConnect::new(config))
    }
}

#[derive(Debug)]
struct Verifier {
    roots: RootCertStore,
    /// The certificates that the user has named.
    given: Vec<CertificateDer<'static>>,
    checks_name: bool,
    /// Whether a server that has never passed the check is accepted all the same.
    is_optional: bool,
    /// For each server that has been met, whether it has ever passed the check.
    has_passed: Mutex<HashMap<ServerName<'static>, bool>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    fn check(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        now: UnixTime,
    ) -> Result<(), rustls::Error> {
        let parsed = ParsedCertificate::try_from(certificate)?;
        // A self-made certificate often calls itself an authority, which no chain may end in.
        if !self.given.iter().any(|given| given == certificate) {
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &self.roots,
                intermediates,
                now,
                self.algorithms.all,
            )?;
        }
        if self.checks_name {
            verify_server_name(&parsed, name)?;
        }
        Ok(())
    }
}

fn is_loopback(name: &str) -> bool {
    name == "localhost" || name.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let checked = self.check(certificate, intermediates, name, now);
        let mut has_passed = lock(&self.has_passed);
        let had_passed = has_passed.get(&name.to_owned()).copied();
        if !self.is_optional || had_passed == Some(true) {
            return checked.map(|()| ServerCertVerified::assertion());
        }
        has_passed.insert(name.to_owned(), checked.is_ok());
        let host = name.to_str();
        if let Err(error) = checked
            && had_passed.is_none()
            && !is_loopback(&host)
        {
            tracing::warn!(
                %host,
                %error,
                "the PostgreSQL server is not verified; write `sslmode=verify-full`, with `sslrootcert` if need be"
            );
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
