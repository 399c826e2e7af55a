//! What `docs/from-python.md` tells users of the Python library, where no other module checks it.

mod models;
mod nodes;
mod resuming;
mod swarms;
mod tools;
