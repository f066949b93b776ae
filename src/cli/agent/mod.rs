//! `emberprof agent`.

mod delivery;
mod server;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use emberprof_analysis::export::push::Origin;
use emberprof_linux::record::{Error, Request};
use emberprof_linux::sample::{self, Event};
use emberprof_pipeline::folder::{FolderSink, Retention};

use self::delivery::Delivery;
use self::server::{Destination, Server};
use super::naming::Naming;
use super::recording::conclude;
use super::targets::Targets;
use super::values;

/// Low enough to leave on, and out of step with a program's own timers.
const FREQUENCY: u64 = 19;

/// Sample without end into a folder of one file an interval, and push those to a profile store
#[derive(clap::Args)]
#[command(after_help = "Examples:
  emberprof agent --dir /var/lib/emberprof --all
  emberprof agent --dir profiles --push pyroscope=https://profiles.example -p 4242
  emberprof report profiles --time 02:00..02:10")]
pub struct Args {
    /// The folder to write to. Every command that reads profiles takes it
    #[arg(long, value_name = "DIR")]
    dir: PathBuf,
    /// The length of each file's interval
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = values::duration)]
    interval: Duration,
    /// Stop after this long
    #[arg(long, value_name = "SECONDS", value_parser = values::duration)]
    duration: Option<Duration>,
    /// Samples a second
    #[arg(short = 'F', long, value_name = "HZ", default_value_t = FREQUENCY)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=1000))]
    frequency: u64,
    /// Put the kernel's functions on top of each stack; needs CAP_PERFMON
    #[arg(long)]
    kernel: bool,
    /// Remove an interval once this much has been recorded after it
    #[arg(long, value_name = "TIME", default_value = "7days", value_parser = values::duration)]
    max_age: Duration,
    /// Remove the oldest intervals while the folder is larger than this
    #[arg(long, value_name = "BYTES", default_value = "1G", value_parser = values::bytes)]
    max_size: u64,
    /// Send each interval to a server: otlp=URL, pyroscope=URL or parca=URL, where URL is its root
    #[arg(long, value_name = "PROTOCOL=URL")]
    push: Option<String>,
    /// A file with the server's bearer token, which EMBERPROF_PUSH_TOKEN can hold instead
    #[arg(long, value_name = "FILE", requires = "push")]
    token_file: Option<PathBuf>,
    /// The tenant to push as, for the header X-Scope-OrgID
    #[arg(long, value_name = "ID", requires = "push")]
    tenant: Option<String>,
    /// The name to push all samples under [default: each process's systemd unit, or its program]
    #[arg(long, value_name = "NAME", requires = "push")]
    service: Option<String>,
    /// Push the processes' arguments too, although they can hold secrets
    #[arg(long, requires = "push")]
    push_arguments: bool,
    #[command(flatten)]
    naming: Naming,
    #[command(flatten)]
    targets: Targets,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    // clap would repeat a URL that it refuses, password and all.
    let destination = args.push.as_deref().map(str::parse::<Destination>).transpose().map_err(super::usage_error)?;
    let server = destination.map(|destination| Server::new(destination, args.token_file, args.tenant)).transpose()?;
    let lock = FolderSink::lock(&args.dir)
        .with_context(|| format!("cannot write to {}; choose another folder with --dir", args.dir.display()))?;
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let origin = Origin { host, service: args.service, with_arguments: args.push_arguments };
    let delivery = Delivery::start(&args.dir, server, origin)?;
    let retention = Retention { max_age: args.max_age, max_bytes: args.max_size };
    let request = Request {
        target: args.targets.into_target(),
        output: args.dir,
        duration: args.duration,
        rotate: None,
        naming: args.naming.options(),
    };
    let event = Some(Event { kernel: args.kernel, ..Event::default() });
    let options = sample::Options { frequency: args.frequency, event, ..sample::Options::default() };
    let recorded = sample::record_into(&request, &options, || {
        let sink = FolderSink::open(&request.output, lock, args.interval, retention, delivery.listener());
        Ok::<_, Error>(Box::new(sink?) as _)
    });
    delivery.finish();
    conclude(recorded, |_| Ok(()))
}
