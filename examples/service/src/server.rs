//! `GET /stock/{item}` answers with how many are left.

use axum::Router;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::get;
use std::io;
use std::sync::Arc;
use std::time::Duration;

const DATABASE_TIMEOUT: Duration = Duration::from_secs(5);

/// Where stock levels are kept.
pub trait Database: Send + Sync + 'static {
    /// How many of `item` are left, or `None` if there is no such item.
    fn stock(&self, item: &str) -> impl Future<Output = io::Result<Option<u32>>> + Send;
}

/// The service's routes.
pub fn router<D: Database>(database: Arc<D>) -> Router {
    Router::new().route("/stock/{item}", get(stock::<D>)).with_state(database)
}

async fn stock<D: Database>(
    State(database): State<Arc<D>>,
    Path(item): Path<String>,
) -> Result<String, StatusCode> {
    match tokio::time::timeout(DATABASE_TIMEOUT, database.stock(&item)).await {
        Ok(Ok(Some(count))) => Ok(count.to_string()),
        Ok(Ok(None)) => Err(StatusCode::NOT_FOUND),
        Ok(Err(_)) => Err(StatusCode::SERVICE_UNAVAILABLE),
        Err(_) => Err(StatusCode::GATEWAY_TIMEOUT),
    }
}
