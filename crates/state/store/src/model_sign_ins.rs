//! The owner's sign-ins at providers of models. The caller encrypts them.

use sqlx::{query, query_scalar};

use crate::{Result, Store};

impl Store {
    pub async fn model_sign_in(&self, provider: &str) -> Result<Option<String>> {
        let found = || query_scalar("SELECT sealed FROM model_sign_ins WHERE provider = $1").bind(provider);
        self.patiently(|| found().fetch_optional(&self.reads)).await
    }

    /// Stores `sealed` if the provider has nothing yet, or still has `replaced`. False if another change came first.
    pub async fn put_model_sign_in(&self, provider: &str, sealed: &str, replaced: Option<&str>) -> Result<bool> {
        let put = query(
            "INSERT INTO model_sign_ins VALUES ($1, $2)
             ON CONFLICT (provider) DO UPDATE SET sealed = $2 WHERE model_sign_ins.sealed = $3",
        );
        let put = put.bind(provider).bind(sealed).bind(replaced.unwrap_or_default());
        Ok(put.execute(&self.writes).await?.rows_affected() > 0)
    }
}
