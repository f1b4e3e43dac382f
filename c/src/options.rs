//! `quadrille_options`.

use std::sync::Arc;
use std::time::Duration;

use quadrille_algos::Library;
use quadrille_exec::{Communicator, Launch, Options};
use quadrille_schedule::Rank;

use crate::pointers::{CText, check_reserved, required};
use crate::status::CError;

#[repr(C)]
pub struct RawOptions<'a> {
    backend: CText,
    rules: CText,
    timeout_seconds: f64,
    device: Option<&'a i32>,
    compare_calls: i32,
    size: i32,
    rank: i32,
    token: CText,
    address: CText,
    unseen_error_seconds: f64,
    reserved: [u64; 3],
}

impl RawOptions<'_> {
    // SAFETY: every field is a number or a pointer that may be null.
    pub const DEFAULT: Self = unsafe { std::mem::zeroed() };

    pub fn join(&self) -> Result<Communicator, CError> {
        let options = self.options()?;
        if self.size == 0 {
            return Ok(Communicator::from_env(&options)?);
        }
        let mut launch = Launch::new(
            Rank(natural(self.rank, "rank")?),
            natural(self.size, "size")? as usize,
            required(self.token.get("token")?, "token")?,
        );
        launch.address = self.address.get("address")?.map(str::to_owned);
        Ok(Communicator::join(&launch, &options)?)
    }

    fn options(&self) -> Result<Options, CError> {
        check_reserved(&self.reserved)?;
        let library = match self.rules.get("rules")? {
            Some(path) => Library::new().with_rules(path),
            None => Library::from_env(),
        };
        let mut options = Options::new(Arc::new(library.map_err(CError::invalid)?));
        if let Some(backend) = self.backend.get("backend")? {
            options.backend = backend.parse()?;
        }
        options.timeout = duration(self.timeout_seconds, "timeout_seconds", options.timeout)?;
        options.unseen_error_timeout = duration(
            self.unseen_error_seconds,
            "unseen_error_seconds",
            options.unseen_error_timeout,
        )?;
        if let Some(&device) = self.device {
            options.device = Some(natural(device, "device")? as usize);
        }
        options.compare_calls = self.compare_calls != 0;
        Ok(options)
    }
}

fn duration(seconds: f64, name: &str, default: Duration) -> Result<Duration, CError> {
    match seconds == 0.0 {
        true => Ok(default),
        false => {
            Duration::try_from_secs_f64(seconds).map_err(|error| invalid!("`{name}`: {error}"))
        }
    }
}

pub fn natural(value: i32, name: &str) -> Result<u32, CError> {
    u32::try_from(value).map_err(|_| invalid!("`{name}` is negative: {value}"))
}
