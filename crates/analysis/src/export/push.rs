//! The HTTP requests that deliver a profile to a store. The same profile always gives the same requests.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use emberprof_model::{Profile, Sample, label_key};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde_json::json;

use super::{otlp, pprof};

/// What receivers take by default: gRPC's limit on a message, which Pyroscope has for an unpacked profile too.
const MAX_BYTES: usize = 4 << 20;
const MAX_PYROSCOPE_SAMPLES: usize = 16_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Otlp,
    Pyroscope,
    Parca,
}

/// What is said of where a profile comes from.
#[derive(Clone, Debug, Default)]
pub struct Origin {
    pub host: String,
    /// By default each process's systemd unit, or else the name of its program.
    pub service: Option<String>,
    /// Whether to send the processes' arguments, which can hold secrets.
    pub with_arguments: bool,
}

pub struct Request {
    /// Below the server's root.
    pub path: &'static str,
    pub query: Vec<(&'static str, String)>,
    pub headers: &'static [(&'static str, &'static str)],
    pub body: Vec<u8>,
}

/// The samples of one of these go together.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Series {
    service: String,
    container: String,
    command_line: String,
}

pub fn requests(mut profile: Profile, protocol: Protocol, origin: &Origin) -> io::Result<Vec<Request>> {
    profile.notes.clear();
    profile.run.command.clear();
    let mut series: BTreeMap<Series, Vec<Sample>> = BTreeMap::new();
    for sample in std::mem::take(&mut profile.samples) {
        series.entry(Series::of(&sample, &profile, origin)).or_default().push(sample);
    }
    if protocol == Protocol::Otlp {
        let names = ["service.name", "host.name", "container.id", "process.command_line"];
        let parts: Vec<_> =
            series.iter().map(|(series, samples)| (series.labels(names, origin), &samples[..])).collect();
        return otlp_requests(&profile, &parts);
    }
    let mut requests = Vec::new();
    for (series, samples) in &series {
        let labels = series.labels(["service_name", "host", "container", "command_line"], origin);
        for pprof in pprof_files(&mut profile, samples)? {
            requests.push(if protocol == Protocol::Parca {
                parca(&profile, &labels, &pprof)
            } else {
                pyroscope(&profile, &labels, pprof)
            });
        }
    }
    Ok(requests)
}

impl Series {
    fn of(sample: &Sample, profile: &Profile, origin: &Origin) -> Self {
        let thread = &profile.threads[sample.thread];
        let label = |key| profile.labels.value(sample.labels, key).unwrap_or_default();
        let unit = label(label_key::CGROUP)
            .strip_prefix("/system.slice/")
            .and_then(|units| units.split('/').find_map(|unit| unit.strip_suffix(".service")));
        let names = [origin.service.as_deref(), unit, Some(&thread.process)];
        let service = names.into_iter().flatten().find(|name| !name.is_empty()).unwrap_or("unknown").to_owned();
        let process = thread.process_id.filter(|_| origin.with_arguments).map(|id| &profile.processes[id]);
        let command_line = process.map(|process| process.arguments.join(" ")).unwrap_or_default();
        Self { service, container: label(label_key::CONTAINER).to_owned(), command_line }
    }

    /// Those that have a value, by a protocol's `names` for the service, host, container and command line.
    fn labels(&self, names: [&'static str; 4], origin: &Origin) -> Vec<(&'static str, String)> {
        let values = [&self.service, &origin.host, &self.container, &self.command_line];
        names.into_iter().zip(values.map(String::clone)).filter(|(_, value)| !value.is_empty()).collect()
    }
}

/// One request, or as many as it takes for each to be small enough.
fn otlp_requests(profile: &Profile, parts: &[otlp::Part]) -> io::Result<Vec<Request>> {
    if parts.is_empty() {
        return Ok(Vec::new());
    }
    let message = otlp::encode(profile, parts);
    let halves = match parts {
        _ if message.len() <= MAX_BYTES => None,
        [(_, [_])] => None,
        [(attributes, samples)] => {
            let (first, second) = samples.split_at(samples.len() / 2);
            Some([first, second].map(|half| vec![(attributes.clone(), half)]))
        }
        _ => Some(<[_; 2]>::from(parts.split_at(parts.len() / 2)).map(<[_]>::to_vec)),
    };
    if let Some([first, second]) = halves {
        return Ok(otlp_requests(profile, &first)?.into_iter().chain(otlp_requests(profile, &second)?).collect());
    }
    let mut gzip = GzEncoder::new(Vec::new(), Compression::default());
    gzip.write_all(&message)?;
    let headers = &[("Content-Type", "application/x-protobuf"), ("Content-Encoding", "gzip")];
    Ok(vec![Request { path: "/v1development/profiles", query: Vec::new(), headers, body: gzip.finish()? }])
}

fn pprof_files(profile: &mut Profile, samples: &[Sample]) -> io::Result<Vec<Vec<u8>>> {
    if samples.len() <= MAX_PYROSCOPE_SAMPLES {
        let mut file = Vec::new();
        profile.samples = samples.to_vec();
        pprof::write(profile, &mut file)?;
        if samples.len() == 1
            || io::copy(&mut GzDecoder::new(&file[..]).take(MAX_BYTES as u64), &mut io::sink())? < MAX_BYTES as u64
        {
            return Ok(vec![file]);
        }
    }
    let (first, second) = samples.split_at(samples.len() / 2);
    Ok([pprof_files(profile, first)?, pprof_files(profile, second)?].concat())
}

fn pyroscope(profile: &Profile, labels: &[(&str, String)], pprof: Vec<u8>) -> Request {
    // Its syntax for a name and labels has no way to quote.
    let plain =
        |text: &str, others: &str| text.replace(|c: char| !c.is_ascii_alphanumeric() && !others.contains(c), "_");
    let tags: Vec<_> = labels[1..].iter().map(|(key, value)| format!("{key}={}", plain(value, "_.-/: "))).collect();
    let start = profile.run.started.unwrap_or(0);
    let query = vec![
        ("name", format!("{}{{{}}}", plain(&labels[0].1, "_.-"), tags.join(","))),
        ("from", (start / 1_000_000_000).to_string()),
        ("until", start.saturating_add(profile.run.duration).div_ceil(1_000_000_000).to_string()),
        ("format", "pprof".to_owned()),
        ("spyName", "emberprof".to_owned()),
    ];
    Request { path: "/ingest", query, headers: &[("Content-Type", "application/octet-stream")], body: pprof }
}

fn parca(profile: &Profile, labels: &[(&str, String)], pprof: &[u8]) -> Request {
    let name = format!(
        "emberprof_{}",
        pprof::sample_types(&profile.run)[1].0.replace(|c: char| !c.is_ascii_alphanumeric(), "_")
    );
    let mut labels: Vec<_> = labels.iter().map(|(key, value)| (*key, value)).chain([("__name__", &name)]).collect();
    labels.sort();
    let labels: Vec<_> = labels.into_iter().map(|(name, value)| json!({"name": name, "value": value})).collect();
    let series = json!({"labels": {"labels": labels}, "samples": [{"rawProfile": BASE64_STANDARD.encode(pprof)}]});
    let body = json!({"series": [series], "normalized": true}).to_string().into_bytes();
    Request {
        path: "/api/profiles/writeraw",
        query: Vec::new(),
        headers: &[("Content-Type", "application/json")],
        body,
    }
}

/// What an OTLP receiver has said in a response that reports success, if it has dropped something nonetheless.
pub fn partial_rejection(response: &[u8]) -> Option<String> {
    use opentelemetry_proto::tonic::collector::profiles::v1development::ExportProfilesServiceResponse;
    let partial = <ExportProfilesServiceResponse as prost::Message>::decode(response).ok()?.partial_success?;
    (partial.rejected_profiles > 0)
        .then(|| format!("{} profiles: {}", partial.rejected_profiles, partial.error_message))
}
