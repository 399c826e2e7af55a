//! Messages, and the providers that answer them.
