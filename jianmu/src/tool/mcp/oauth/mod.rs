//! OAuth for HTTP servers. rmcp does the protocol: discovery, registration, PKCE, and refreshing tokens.

mod client;
mod loopback;
mod sign_in;
mod tokens;

use std::sync::Arc;

use reqwest::Url;
use rmcp::transport::auth::{
    AuthClient, AuthError, AuthorizationManager, AuthorizationMetadata, AuthorizationRequest,
    AuthorizationSession, ClientCredentialsConfig, CredentialStore, OAuthClientConfig,
};
use tokio::sync::{Mutex, OnceCell};
use tokio::time::Instant;

pub use self::client::OAuthClient;
pub use self::sign_in::SignIn;
use self::tokens::Tokens;
use super::server::Server;
use super::wire::http::HttpClient;
use crate::core::failure::error_chain;

/// The builder's settings for all servers.
#[derive(Clone, Debug, Default)]
pub(super) struct OAuthSettings {
    pub sign_in: Option<SignIn>,
    pub allows_private_hosts: bool,
}

/// Gets tokens for one server.
pub(super) struct Authorizer {
    server: String,
    url: String,
    client: OAuthClient,
    /// `None` for a client that acts for itself.
    sign_in: Option<SignIn>,
    allows_private_hosts: bool,
    tokens: Tokens,
    /// What sends and refreshes the token. Every session of the server shares it.
    manager: OnceCell<Arc<Mutex<AuthorizationManager>>>,
    /// When and how the last attempt ended. It is held during an attempt.
    last_attempt: Mutex<Option<(Instant, Result<(), String>)>>,
}

impl Authorizer {
    /// `None` if there is no way to get a token, or the server has a fixed one.
    pub fn new(name: &str, server: &Server, settings: &OAuthSettings) -> Option<Self> {
        let Server::Http(server) = server else { return None };
        if server.headers.keys().any(|header| header.eq_ignore_ascii_case("authorization")) {
            return None;
        }
        let client = server.oauth.clone();
        let sign_in = if client.acts_for_itself { None } else { Some(settings.sign_in.clone()?) };
        let folder = sign_in.as_ref().and_then(|sign_in| sign_in.token_folder.as_deref());
        Some(Self {
            tokens: Tokens::new(folder, name, &server.url),
            server: name.to_owned(),
            url: server.url.clone(),
            client,
            sign_in,
            allows_private_hosts: settings.allows_private_hosts,
            manager: OnceCell::new(),
            last_attempt: Mutex::default(),
        })
    }

    /// Makes `client` send the token, once there is one.
    pub async fn wrap(&self, client: HttpClient) -> Result<AuthClient<HttpClient>, String> {
        let shared = self.shared_manager().await.map_err(|error| error_chain(&error))?.clone();
        // rmcp makes a client only from a manager of its own, which is then replaced by the shared one.
        let unused = self.new_manager().await.map_err(|error| error_chain(&error))?;
        let mut client = AuthClient::new(client.with_oauth(), unused);
        client.auth_manager = shared;
        Ok(client)
    }

    /// Gets a token that meets `challenge`, which is a `WWW-Authenticate` header.
    pub async fn authorize(&self, challenge: &str) -> Result<(), String> {
        let asked_at = Instant::now();
        let mut last_attempt = self.last_attempt.lock().await;
        // Calls that are refused together share one sign-in.
        if let Some((_, result)) = last_attempt.as_ref().filter(|(ended, _)| *ended > asked_at) {
            return result.clone();
        }
        let result = self.attempt(challenge).await.map_err(|error| error_chain(&error));
        *last_attempt = Some((Instant::now(), result.clone()));
        result
    }

    /// Discovery starts afresh each time, since the server may have moved to another authorization server.
    async fn attempt(&self, challenge: &str) -> Result<(), AuthError> {
        let mut manager = self.new_manager().await?;
        let metadata = manager.resolve_metadata_from_challenge(Some(challenge)).await?.metadata;
        let granted = self.granted_by(&metadata).await?;
        manager.set_metadata(metadata);
        // More scope is asked for on top of what was granted, so that other tools keep working.
        let mut scopes = self.client.scopes.clone();
        if scopes.is_empty() || challenge.contains("insufficient_scope") {
            scopes.extend(manager.select_initial_scopes(&[]).await);
        }
        scopes.extend(granted);
        scopes.sort();
        scopes.dedup();

        let manager = match &self.sign_in {
            Some(sign_in) => self.as_person(sign_in, manager, scopes).await?,
            None => self.as_itself(manager, scopes).await?,
        };
        *self.shared_manager().await?.lock().await = manager;
        Ok(())
    }

    /// The scopes of the last token, if this authorization server gave it.
    async fn granted_by(&self, metadata: &AuthorizationMetadata) -> Result<Vec<String>, AuthError> {
        let Some(last) = self.tokens.load().await? else { return Ok(Vec::new()) };
        let issuer = metadata.issuer.as_ref().unwrap_or(&metadata.token_endpoint);
        match last.issuer {
            Some(known) if known == *issuer => Ok(last.granted_scopes),
            // A registered client's secret is for the authorization server that it was registered at.
            Some(known) if self.client.id.is_some() => {
                Err(AuthError::AuthorizationServerMismatch {
                    expected_issuer: known,
                    received_issuer: issuer.clone(),
                })
            }
            _ => Ok(Vec::new()),
        }
    }

    async fn as_person(
        &self,
        sign_in: &SignIn,
        manager: AuthorizationManager,
        scopes: Vec<String>,
    ) -> Result<AuthorizationManager, AuthError> {
        let failed = AuthError::AuthorizationFailed;
        let redirect = sign_in.prepare(self.client.callback_port).await.map_err(failed)?;
        let mut request = AuthorizationRequest::new(redirect.uri())
            .with_initial_scope_selection()
            .with_scopes(scopes)
            .with_client_name(&sign_in.client_name);
        request.client_id = self.client.id.clone();
        request.client_secret = self.client.secret.clone();
        request.client_metadata_url = sign_in.client_metadata_url.clone();
        if redirect.uri().starts_with("https:") {
            request = request.with_application_type("web");
        }
        let session =
            AuthorizationSession::new(manager, request).await.map_err(|(_, error)| error)?;
        // The host will open it, so it must not be a script or a local file.
        let page = Url::parse(session.get_authorization_url())?;
        if !matches!(page.scheme(), "http" | "https") {
            return Err(failed("the page to sign in at is not an http or https URL".to_owned()));
        }
        let callback = redirect.visit(&self.server, &page).await.map_err(failed)?;
        session.handle_callback_url(&callback).await?;
        Ok(session.auth_manager)
    }

    async fn as_itself(
        &self,
        mut manager: AuthorizationManager,
        mut scopes: Vec<String>,
    ) -> Result<AuthorizationManager, AuthError> {
        // This grant has no refresh token to ask for.
        scopes.retain(|scope| scope != "offline_access");
        let credentials = ClientCredentialsConfig::ClientSecret {
            client_id: self.client.id.clone().unwrap_or_default(),
            client_secret: self.client.secret.clone().unwrap_or_default(),
            scopes,
            resource: Some(self.url.clone()),
        };
        manager.validate_client_credentials_metadata(&credentials)?;
        manager.configure_client_credentials(&credentials)?;
        manager.exchange_client_credentials(&credentials).await?;
        Ok(manager)
    }

    /// At first it has the token that an earlier process saved, if there is one.
    async fn shared_manager(&self) -> Result<&Arc<Mutex<AuthorizationManager>>, AuthError> {
        let restore = async {
            let mut manager = self.new_manager().await?;
            // rmcp restores the client's id, and a refresh needs its secret too.
            if manager.initialize_from_store().await?
                && let (Some(id), Some(secret)) = (&self.client.id, &self.client.secret)
            {
                manager.configure_client(
                    OAuthClientConfig::new(id, &self.url).with_client_secret(secret),
                )?;
            }
            Ok(Arc::new(Mutex::new(manager)))
        };
        self.manager.get_or_try_init(|| Box::pin(restore)).await
    }

    async fn new_manager(&self) -> Result<AuthorizationManager, AuthError> {
        let mut manager = if self.allows_private_hosts {
            AuthorizationManager::new_allowing_private_addresses(&self.url).await?
        } else {
            AuthorizationManager::new(&self.url).await?
        };
        manager.set_credential_store(self.tokens.clone());
        if let Some(issuer) = &self.client.issuer {
            manager.set_expected_issuer(issuer)?;
        }
        Ok(manager)
    }
}
