//! Stands in for `linux` on an operator's own machine, such as a Mac, where `run` and `check` refuse to start.

#![allow(clippy::unused_async, reason = "the signatures are those of `linux`")]

use std::convert::Infallible;
use std::ffi::OsString;
use std::io::IsTerminal;
use std::time::Duration;

use futures::stream::Empty;

use super::{BusError, UnitState};
use crate::clock::Moment;

pub const IS_LINUX: bool = false;
/// No signal has this number.
pub const SIGPWR: i32 = 0;

pub enum Logind {}
pub enum Lock {}
pub struct Service;

impl Logind {
    pub async fn connect() -> Result<Self, BusError> {
        Err(BusError::Connect("this is not Linux".into()))
    }

    pub async fn stay_connected<F>(_: impl Fn(Self) -> F, _: impl Fn(&BusError))
    where
        F: Future<Output = Result<Infallible, BusError>>,
    {
    }

    pub async fn announcements(&self) -> Result<Empty<bool>, BusError> {
        match *self {}
    }

    pub async fn lock(&self) -> Result<Lock, BusError> {
        match *self {}
    }

    pub async fn is_preparing(&self) -> Result<bool, BusError> {
        match *self {}
    }

    pub async fn delay(&self) -> Result<Duration, BusError> {
        match *self {}
    }

    pub async fn power_key_action(&self) -> Result<String, BusError> {
        match *self {}
    }

    pub async fn held_for(&self) -> Result<Duration, BusError> {
        match *self {}
    }

    pub async fn lock_holders(&self) -> Result<Vec<String>, BusError> {
        match *self {}
    }
}

impl Service {
    pub fn watchdog_interval() -> Option<Duration> {
        None
    }

    pub fn ready() {}

    pub fn alive() {}
}

pub fn boot_id() -> String {
    String::new()
}

pub fn booted_at() -> Moment {
    Moment::now()
}

pub fn confine_name_lookups() {}

pub fn dmi(_: &str) -> Option<String> {
    None
}

/// Only `unsafe` code could ask. But `nohup` also takes both outputs away from the terminal.
pub fn ignores_hangups() -> bool {
    !std::io::stdout().is_terminal() && !std::io::stderr().is_terminal()
}

pub async fn is_stopping() -> bool {
    false
}

pub async fn systemd_version() -> Option<String> {
    None
}

pub async fn unit_state() -> Option<UnitState> {
    None
}

pub fn unit_variables() -> Option<Result<Vec<(OsString, OsString)>, String>> {
    None
}
