//! Keeps the model honest: a run's calls are made again, with the real script on a real Redis.

use std::{
    process::{Child, Command, Stdio},
    thread,
    time::Duration,
};

use ::redis::{Client, Cmd, Connection, FromRedisValue, InfoDict, cmd};
use tempfile::TempDir;

use super::{
    agenda::SECOND,
    model::Bounds,
    server::{Exchange, Line},
    world::{Plan, World},
};
use crate::fleet::log;

struct RealRedis {
    process: Child,
    connection: Connection,
    _folder: TempDir,
}

impl RealRedis {
    fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let socket = folder.path().join("socket");
        let process = Command::new("redis-server")
            .args(["--port", "0", "--save", "", "--unixsocket"])
            .arg(&socket)
            .current_dir(&folder)
            .stdout(Stdio::null())
            .spawn()
            .expect("redis-server is installed");
        let client = Client::open(format!("unix://{}", socket.display())).unwrap();
        let connect = |_| {
            thread::sleep(Duration::from_millis(10));
            client.get_connection().ok()
        };
        let connection = (0..1000).find_map(connect).expect("Redis starts");
        Self { process, connection, _folder: folder }
    }

    fn ask<T: FromRedisValue>(&mut self, command: &Cmd) -> T {
        command.query(&mut self.connection).unwrap()
    }

    fn info(&mut self, field: &str) -> f64 {
        self.ask::<InfoDict>(&cmd("INFO")).get(field).unwrap()
    }

    /// The script is changed in two places: it has the run's bounds, and its last two arguments
    /// take the place of TIME's reply.
    fn load_script(&mut self, Bounds { log, floors }: Bounds) -> String {
        let shipped = format!("= {}, {}\n", Bounds::SHIPPED.log, Bounds::SHIPPED.floors);
        let time = "redis.call('TIME')";
        assert!(log::SOURCE.contains(&shipped) && log::SOURCE.contains(time));
        let source = log::SOURCE
            .replace(&shipped, &format!("= {log}, {floors}\n"))
            .replace(time, &format!("{time} and {{ ARGV[#ARGV - 1], ARGV[#ARGV] }}"));
        self.ask(cmd("SCRIPT").arg(("LOAD", source)))
    }

    /// Each reply must be the model's, and so must the number of commands in all.
    fn replay(&mut self, bounds: Bounds, transcript: Vec<Line>) {
        let script = self.load_script(bounds);
        let keys_of = |data_set| log::KEYS.map(|key| format!("{data_set}:{key}"));
        let mut expected = self.info("total_commands_processed") as u64 + 1;
        for (data_set, exchange) in transcript {
            let keys = keys_of(data_set);
            expected += 1;
            match exchange {
                Exchange::Sync { call, servers, clock, reply, commands } => {
                    let mut run = cmd("EVALSHA");
                    run.arg((&script, keys.len(), &keys, log::arguments(&call, &servers)));
                    run.arg((clock / 1000, clock % 1000 * 1000));
                    let real = log::read_reply(self.ask(&run), servers.own);
                    assert_eq!(real, Some(*reply), "{call:?}");
                    expected += commands;
                }
                Exchange::Listen { after, count, records } => {
                    let real = self.ask(&log::listen_command(&keys[0], after, count));
                    assert_eq!(log::read_stream(real), Some(records));
                }
                Exchange::Report { sidecar, applied } => {
                    self.ask(&log::report_command(&keys[1], sidecar, applied))
                }
                Exchange::CopyTo(other) => {
                    for pair in keys.iter().zip(keys_of(other)) {
                        self.ask::<()>(cmd("COPY").arg(pair));
                    }
                    expected += keys.len() as u64 - 1;
                }
                Exchange::Delete(key) => self.ask(cmd("DEL").arg(&keys[key as usize])),
            }
        }
        assert_eq!(self.info("total_commands_processed") as u64, expected);
    }
}

impl Drop for RealRedis {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn transcript(plan: Plan, seconds: u64) -> Vec<Line> {
    let mut world = World::new(plan);
    world.outside.network.transcript = Some(Vec::new());
    world.run_until(seconds * SECOND);
    world.outside.network.transcript.unwrap()
}

#[test]
fn the_real_script_gives_the_models_replies() {
    let mut redis = RealRedis::start();
    // With one record to a node, `MAXLEN ~` trims exactly, as the model does.
    redis.ask::<()>(cmd("CONFIG").arg(("SET", "stream-node-max-entries", 1)));
    let stormy = (0..super::setting("SIMULATION_SEEDS", 4)).map(|seed| {
        let faults = strum::VariantArray::VARIANTS.to_vec();
        (Plan { reads: 1, writes: 5, faults, ..Plan::stormy(seed) }, 100)
    });
    // Only a fleet of 50 or more shares its scans of the roster.
    for (plan, seconds) in stormy.chain([(Plan::calm(60, 20), 1)]) {
        redis.ask::<()>(&cmd("FLUSHALL"));
        redis.replay(plan.bounds, transcript(plan, seconds));
    }
}

#[test]
#[ignore = "prints a figure in docs/internals/consistency.md"]
fn the_cost_of_a_fleet_in_redis_cpu() {
    let [short, long] = [2, 7].map(|seconds| {
        let mut redis = RealRedis::start();
        redis.replay(Bounds::SHIPPED, transcript(Plan::calm(200, 5000), seconds));
        redis.info("used_cpu_user") + redis.info("used_cpu_sys")
    });
    println!("200 sidecars, 5,000 writes a second: {:.0}% of a core", (long - short) / 5.0 * 100.0);
}
