//! Downloads debug files from debuginfod servers, into the cache that gdb and elfutils use too.

use std::path::PathBuf;
use std::sync::Mutex;
use std::{env, fs, io};

use super::Binary;
use crate::http;

#[derive(Debug, thiserror::Error)]
pub enum FetchError {
    #[error("debuginfod failed: {url}: {cause}")]
    Server { url: String, cause: Box<ureq::Error> },
    #[error("the download of {url} failed: {cause}")]
    Download { url: String, cause: io::Error },
    #[error("{url} is not the debug file that was asked for")]
    WrongFile { url: String },
    #[error("there is no folder to keep debug files in; set DEBUGINFOD_CACHE_PATH")]
    NoCache,
}

/// The servers that may be asked.
pub struct Debuginfod {
    /// One that cannot be reached is dropped, so that it costs only one wait.
    servers: Mutex<Vec<(String, ureq::Agent)>>,
}

impl Debuginfod {
    pub fn new(servers: Vec<String>) -> Self {
        Self { servers: Mutex::new(servers.iter().map(|url| (url.clone(), http::agent(url))).collect()) }
    }

    /// Downloads the debug files that `binary` lacks, and opens it afresh so that it finds them.
    pub fn complete(&self, binary: &Binary) -> Result<Binary, FetchError> {
        if let (false, Some(id)) = (binary.has_dwarf(), binary.build_id()) {
            self.fetch(&id)?;
        }
        if let Some(file) = binary.reopened().dwarf_file()
            && let (Some((_, id)), None) = (file.supplementary_link(), file.supplementary_file())
        {
            self.fetch(&id)?;
        }
        Ok(binary.reopened())
    }

    /// It is no failure that no server has the file.
    fn fetch(&self, id: &str) -> Result<(), FetchError> {
        let servers = || self.servers.lock().expect("no thread panics with the list in hand");
        let candidates = servers().clone();
        let mut outcome = Ok(());
        for (server, agent) in candidates {
            let url = format!("{}/buildid/{id}/debuginfo", server.trim_end_matches('/'));
            outcome = match agent.get(&url).call() {
                Ok(response) => match keep(response.into_body(), url, id) {
                    Ok(()) => return Ok(()),
                    failure => failure,
                },
                Err(ureq::Error::StatusCode(404)) => continue,
                Err(error) => {
                    servers().retain(|(other, _)| *other != server);
                    Err(FetchError::Server { url, cause: Box::new(error) })
                }
            };
        }
        outcome
    }
}

/// Puts a download in the cache once it is whole and has the right build id.
fn keep(body: ureq::Body, url: String, id: &str) -> Result<(), FetchError> {
    let path = cached(id).ok_or(FetchError::NoCache)?;
    let folder = path.parent().unwrap_or(&path);
    let save = || {
        fs::create_dir_all(folder)?;
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        io::copy(&mut body.into_reader(), &mut draft)?;
        let right = Binary::from_file(draft.as_file(), &path).is_ok_and(|file| file.build_id().as_deref() == Some(id));
        if right {
            draft.persist(&path)?;
        }
        Ok(right)
    };
    match save() {
        Ok(true) => Ok(()),
        Ok(false) => Err(FetchError::WrongFile { url }),
        Err(cause) => Err(FetchError::Download { url, cause }),
    }
}

/// Where the cache keeps the debug file with this build id.
pub(super) fn cached(id: &str) -> Option<PathBuf> {
    let folder = |variable| env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from);
    let caches = folder("XDG_CACHE_HOME").or_else(|| Some(folder("HOME")?.join(".cache")));
    let cache = folder("DEBUGINFOD_CACHE_PATH").or_else(|| Some(caches?.join("debuginfod_client")))?;
    Some(cache.join(id).join("debuginfo"))
}
