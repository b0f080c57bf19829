//! A replication session: its temporary slot, and the frames that the server sends from it.
//!
//! A slot keeps WAL on the server's disk until its reader has confirmed it. This one ends with its
//! session, and the session's time-outs end it whatever becomes of Seawall.

use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use fallible_iterator::FallibleIterator;
use postgres_protocol::message::{
    backend::{self, Header, Message},
    frontend,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::Instant,
};
use tokio_postgres::{Client, SimpleQueryMessage, error::SqlState, types::PgLsn};

use super::{
    connection::SETTINGS,
    error::{Error, PATIENCE, in_time, within},
    schema::PUBLICATION,
    server::IDENTITY,
    transport::{self, Mode, Socket},
};
use crate::config::database::Postgres;

pub(super) const SLOT_PREFIX: &str = "seawall_";
/// A new slot waits for the transactions that are writing, and already keeps WAL meanwhile.
const CREATION: Duration = Duration::from_secs(30);
/// The first ends the session if Seawall freezes while streaming, and the second if it does so before.
const TIME_OUTS: &str =
    "SET wal_sender_timeout = '10s'; SET idle_session_timeout = '10s'; SET lock_timeout = 0";
/// Ends the session if Seawall exits while the slot is being made. Some platforms refuse it.
const WATCH_CLIENT: &str = "SET client_connection_check_interval = '1s'";
/// Limit: Size of one changed row from PostgreSQL, old and new together. It is skipped, and its
/// table is invalidated (`unreadable`).
const MAX_MESSAGE: usize = 16 << 20;
/// The part of a skipped message that is kept. It reaches past the number of a row's table.
const KEPT_BYTES: usize = 64;
const READ_BYTES: usize = 64 << 10;
const HEADER_BYTES: usize = 5;
const COPY_BOTH_TAG: u8 = b'W';

pub(super) enum Frame {
    /// A message of `pgoutput`, or just its start. `sent` is in microseconds, by the server's clock.
    Data { message: Bytes, is_whole: bool, sent: i64 },
    /// Every commit up to `position` has been sent.
    Keepalive { position: u64, wants_reply: bool },
}

pub(super) struct Slot {
    pub name: String,
    /// The stream has every commit after this.
    pub start: u64,
    /// The server's identity.
    pub server: String,
}

pub(super) struct Stream {
    socket: Box<dyn Socket>,
    buffer: BytesMut,
    /// How much of a skipped message is yet to come.
    to_skip: usize,
    pub last_heard: Instant,
}

impl Stream {
    pub(super) async fn open(server: &Postgres) -> Result<(Self, Slot), Error> {
        let (socket, slot) = session(server, create_slot).await?;
        let mut stream =
            Self { socket, buffer: BytesMut::new(), to_skip: 0, last_heard: Instant::now() };
        let command = format!(
            "START_REPLICATION SLOT {} LOGICAL 0/0 \
             (proto_version '1', publication_names '{PUBLICATION}', messages 'true')",
            slot.name
        );
        let mut message = BytesMut::new();
        frontend::query(&command, &mut message)?;
        stream.send(&message).await?;
        Ok((stream, slot))
    }

    /// Logs in for replication, and makes no slot.
    pub(super) async fn try_login(server: &Postgres) -> Result<(), Error> {
        let (mut socket, ()) = session(server, async |_| Ok(())).await?;
        let mut goodbye = BytesMut::new();
        frontend::terminate(&mut goodbye);
        in_time(socket.write_all(&goodbye)).await
    }

    /// Waits for more bytes. It is safe to cancel.
    pub(super) async fn receive(&mut self) -> Result<(), Error> {
        self.buffer.reserve(READ_BYTES);
        if self.socket.read_buf(&mut self.buffer).await? == 0 {
            return Err(Error::new("the server closed the connection"));
        }
        self.last_heard = Instant::now();
        Ok(())
    }

    /// The next of the frames that have been received.
    pub(super) fn next_frame(&mut self) -> Result<Option<Frame>, Error> {
        loop {
            let skipped = self.to_skip.min(self.buffer.len());
            self.buffer.advance(skipped);
            self.to_skip -= skipped;
            let Some(header) = Header::parse(&self.buffer)? else { return Ok(None) };
            let length = header.len() as usize + 1;
            let wanted = if length > MAX_MESSAGE { KEPT_BYTES } else { length };
            if self.buffer.len() < wanted {
                return Ok(None);
            }
            let mut message = self.buffer.split_to(wanted);
            self.to_skip = length - wanted;
            match header.tag() {
                backend::COPY_DATA_TAG => {
                    let body = message.freeze().slice(HEADER_BYTES..);
                    return frame(body, wanted == length).map(Some);
                }
                backend::ERROR_RESPONSE_TAG if wanted == length => {
                    return Err(refusal(&mut message));
                }
                COPY_BOTH_TAG | backend::NOTICE_RESPONSE_TAG | backend::PARAMETER_STATUS_TAG => {}
                _ => return Err(Error::new("the server ended the stream")),
            }
        }
    }

    /// Lets the server drop the WAL before `position`, and asks it for a keepalive if `wants_reply`.
    pub(super) async fn confirm(&mut self, position: u64, wants_reply: bool) -> Result<(), Error> {
        let mut status = BytesMut::from(&b"r"[..]);
        // Written, flushed and applied; then our clock, which the server only displays.
        [position, position, position, 0].into_iter().for_each(|field| status.put_u64(field));
        status.put_u8(wants_reply.into());
        let mut message = BytesMut::new();
        frontend::CopyData::new(status)?.write(&mut message);
        self.send(&message).await
    }

    async fn send(&mut self, message: &[u8]) -> Result<(), Error> {
        in_time(async { self.socket.write_all(message).await.and(self.socket.flush().await) }).await
    }
}

/// Lends a replication session to tokio-postgres for `calls`, and then takes its socket back.
async fn session<T>(
    server: &Postgres,
    calls: impl AsyncFnOnce(&Client) -> Result<T, Error>,
) -> Result<(Box<dyn Socket>, T), Error> {
    let (mut socket, binding) = in_time(transport::dial(server, Mode::Replication)).await?;
    let (client, traffic) = in_time(transport::log_in(server, &mut socket, binding)).await?;
    let result = tokio::select! {
        biased;
        result = calls(&client) => result?,
        ended = traffic => return Err(ended.map_or_else(Error::from, |()| Error::new("the server closed the connection"))),
    };
    Ok((socket, result))
}

/// It uses the SQL function, since the replication command would ignore `statement_timeout`.
async fn create_slot(client: &Client) -> Result<Slot, Error> {
    let patience = CREATION.as_millis();
    in_time(
        client
            .batch_execute(&format!("{SETTINGS} {TIME_OUTS}; SET statement_timeout = {patience}")),
    )
    .await?;
    in_time(client.batch_execute(WATCH_CLIENT)).await.ok();
    let name = format!("{SLOT_PREFIX}{:016x}", fastrand::u64(..));
    let query = format!(
        "SELECT lsn, {IDENTITY} FROM pg_create_logical_replication_slot('{name}', 'pgoutput', true)"
    );
    let answer = within(CREATION + PATIENCE, client.simple_query(&query)).await;
    let answer = answer.map_err(|error| match error.code {
        Some(SqlState::QUERY_CANCELED) => {
            Error::new("a new slot must wait for a transaction that is still open")
        }
        _ => error,
    })?;
    let slot = answer.iter().find_map(|message| {
        let SimpleQueryMessage::Row(row) = message else { return None };
        let start: PgLsn = row.try_get(0).ok()??.parse().ok()?;
        Some(Slot {
            name: name.clone(),
            start: start.into(),
            server: row.try_get(1).ok()??.to_owned(),
        })
    });
    slot.ok_or_else(|| Error::new("the server did not say where the new slot starts"))
}

fn frame(mut body: Bytes, is_whole: bool) -> Result<Frame, Error> {
    let malformed = |_| Error::new("a message of the stream is malformed");
    let (tag, position) =
        (body.try_get_u8().map_err(malformed)?, body.try_get_u64().map_err(malformed)?);
    // For data, the end of the server's WAL. For a keepalive, its clock.
    body.try_get_u64().map_err(malformed)?;
    match tag {
        b'w' => Ok(Frame::Data {
            sent: body.try_get_i64().map_err(malformed)?,
            message: body,
            is_whole,
        }),
        b'k' => Ok(Frame::Keepalive {
            position,
            wants_reply: body.try_get_u8().map_err(malformed)? == 1,
        }),
        _ => Err(Error::new("a message of the stream is unknown")),
    }
}

fn refusal(message: &mut BytesMut) -> Error {
    let text = match Message::parse(message) {
        Ok(Some(Message::ErrorResponse(body))) => {
            let field = body.fields().find(|field| Ok(field.type_() == b'M')).ok().flatten();
            field.map(|field| String::from_utf8_lossy(field.value_bytes()).into_owned())
        }
        _ => None,
    };
    Error::new(text.as_deref().unwrap_or("the server ended the stream"))
}
