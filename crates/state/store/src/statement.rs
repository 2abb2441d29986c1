//! A write that is put together before it runs, so that either driver can run it.

use sqlx::{AnyConnection, query};

use crate::{Error, Result, signed};

/// PostgreSQL wants the type of a null too.
pub(crate) enum Value {
    Integer(Option<i64>),
    Text(String),
    Bytes(Option<Vec<u8>>),
}

pub(crate) struct Statement {
    /// Its parameters are `$1`, `$2` and so on.
    pub sql: &'static str,
    pub values: Vec<Value>,
    if_unchanged: Option<Error>,
}

impl Statement {
    pub fn new(sql: &'static str) -> Self {
        Self { sql, values: Vec::new(), if_unchanged: None }
    }

    pub fn number(self, value: impl Into<Option<u64>>) -> Self {
        self.with(Value::Integer(value.into().map(signed)))
    }

    pub fn flag(self, value: bool) -> Self {
        self.number(u64::from(value))
    }

    pub fn text(self, value: impl Into<String>) -> Self {
        self.with(Value::Text(value.into()))
    }

    pub fn bytes(self, value: Option<Vec<u8>>) -> Self {
        self.with(Value::Bytes(value))
    }

    fn with(mut self, value: Value) -> Self {
        self.values.push(value);
        self
    }

    /// Makes it fail if it changes no row.
    pub fn or_fail(self, error: Error) -> Self {
        Self { if_unchanged: Some(error), ..self }
    }

    pub fn check(&self, changed_rows: u64) -> Result<()> {
        self.if_unchanged.clone().filter(|_| changed_rows == 0).map_or(Ok(()), Err)
    }

    pub async fn run(&self, connection: &mut AnyConnection) -> Result<()> {
        let bound = self.values.iter().fold(query(self.sql), |query, value| match value {
            Value::Integer(value) => query.bind(*value),
            Value::Text(value) => query.bind(value.as_str()),
            Value::Bytes(value) => query.bind(value.clone()),
        });
        self.check(bound.execute(connection).await?.rows_affected())
    }
}

pub(crate) async fn run_all(connection: &mut AnyConnection, statements: &[Statement]) -> Result<()> {
    for statement in statements {
        statement.run(connection).await?;
    }
    Ok(())
}
