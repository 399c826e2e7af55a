//! Values as they go into columns and come out.

use tokio_postgres::types::{FromSql, ToSql, Type};
use tokio_postgres::{Client, Row};

use crate::store::StoreError;

/// A value whose type is sent with it. A statement then needs no preparing, which a pooler would lose.
pub(super) trait Parameter: ToSql + Sync {
    fn sql_type(&self) -> Type;
}

macro_rules! parameters {
    ($($sql:ident: $($rust:ty),+;)*) => {$($(
        impl Parameter for $rust {
            fn sql_type(&self) -> Type {
                Type::$sql
            }
        }
    )+)*};
}

parameters! {
    BOOL: bool;
    BOOL_ARRAY: Vec<bool>;
    BYTEA: &[u8], Vec<u8>, Option<&[u8]>, Option<Vec<u8>>;
    BYTEA_ARRAY: Vec<&[u8]>, Vec<Vec<u8>>, Vec<Option<&[u8]>>;
    FLOAT8: f64, Option<f64>;
    INT8: i64, Option<i64>;
    INT8_ARRAY: Vec<i64>;
    TEXT: &str, String, Option<String>;
    TEXT_ARRAY: Vec<&str>;
}

pub(super) type Values<'a> = &'a [&'a dyn Parameter];

/// Runs `sql`, in which `@` stands before each name of `schema`.
pub(super) async fn query(
    client: &Client,
    schema: &str,
    sql: &str,
    values: Values<'_>,
) -> Result<Vec<Row>, tokio_postgres::Error> {
    let typed = Vec::from_iter(values.iter().map(|it| (*it as &(dyn ToSql + Sync), it.sql_type())));
    client.query_typed(&sql.replace('@', &format!(r#""{schema}"."#)), &typed).await
}

fn corrupt(error: impl ToString) -> StoreError {
    StoreError::Corrupt(error.to_string())
}

pub(super) fn column<'a, T: FromSql<'a>>(row: &'a Row, index: usize) -> Result<T, StoreError> {
    row.try_get(index).map_err(corrupt)
}

pub(super) fn text(bytes: Vec<u8>) -> Result<String, StoreError> {
    String::from_utf8(bytes).map_err(corrupt)
}

pub(super) fn number(row: &Row, index: usize) -> Result<u64, StoreError> {
    column(row, index).map(i64::unsigned_abs)
}
