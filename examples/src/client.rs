//! Asks a service task a question, and gives up after a minute.

use std::time::Duration;
use tokio::sync::{mpsc, oneshot};

const TIMEOUT: Duration = Duration::from_secs(60);

/// A question, and where its answer goes.
pub type Request = (String, oneshot::Sender<String>);

/// Why there is no answer.
#[derive(Debug, PartialEq, Eq)]
pub enum Error {
    /// The service took too long.
    TimedOut,
    /// The service has stopped, or dropped the request.
    Gone,
}

/// Sends `question` to `service` and waits for the answer.
pub async fn ask(service: &mpsc::Sender<Request>, question: &str) -> Result<String, Error> {
    let exchange = async {
        let (reply, answer) = oneshot::channel();
        service.send((question.into(), reply)).await.map_err(|_| Error::Gone)?;
        answer.await.map_err(|_| Error::Gone)
    };
    tokio::time::timeout(TIMEOUT, exchange).await.unwrap_or(Err(Error::TimedOut))
}
