//! A connection for queries.

use std::{ops::Deref, time::Duration};

use tokio::{sync::oneshot, time::sleep};
use tokio_postgres::Client;

use super::{
    error::{Error, in_time},
    transport::{self, Mode},
};
use crate::config::database::Postgres;

/// Overrides what the role or the database may have set. The first two lines fix how values are
/// written as text. With `local`, a commit of ours never waits for a standby.
pub(super) const SETTINGS: &str = "
    SET DateStyle = 'ISO, YMD'; SET IntervalStyle = postgres; SET TimeZone = 'UTC';
    SET bytea_output = hex; SET extra_float_digits = 3; SET standard_conforming_strings = on;
    SET synchronous_commit = local; SET default_transaction_isolation = 'read committed';
    SET statement_timeout = '10s'; SET jit = off; SET max_parallel_workers_per_gather = 0;";

/// How long a dropped connection has to say goodbye to the server.
const GOODBYE: Duration = Duration::from_secs(1);

/// A tokio-postgres client. Its calls have no deadline of their own: wrap them in [`in_time`].
pub(crate) struct Connection {
    client: Client,
    _in_use: oneshot::Sender<()>,
}

impl Connection {
    pub(crate) async fn open(server: &Postgres) -> Result<Self, Error> {
        in_time(async {
            let (socket, binding) = transport::dial(server, Mode::Queries).await?;
            let (client, traffic) = transport::log_in(server, socket, binding).await?;
            let (in_use, dropped) = oneshot::channel();
            tokio::spawn(async move {
                tokio::select! {
                    _ = traffic => {}
                    () = async { _ = dropped.await; sleep(GOODBYE).await } => {}
                }
            });
            client.batch_execute(SETTINGS).await?;
            Ok::<_, Error>(Self { client, _in_use: in_use })
        })
        .await
    }
}

impl Deref for Connection {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}
