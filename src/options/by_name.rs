//! An option that has a value for each of some inputs or outputs.

use std::ops::{Deref, DerefMut};

use indexmap::IndexMap;
use serde::Deserialize;

/// To serde it is a map. To clap it is a flag that may be repeated, as `NAME=VALUE`.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(transparent)]
pub struct ByName<T>(IndexMap<String, T>);

impl<T> Default for ByName<T> {
    fn default() -> Self {
        Self(IndexMap::new())
    }
}

impl<T> Deref for ByName<T> {
    type Target = IndexMap<String, T>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<T> DerefMut for ByName<T> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

impl<T> FromIterator<(String, T)> for ByName<T> {
    fn from_iter<I: IntoIterator<Item = (String, T)>>(values: I) -> Self {
        Self(values.into_iter().collect())
    }
}

impl<'a, T> IntoIterator for &'a ByName<T> {
    type Item = (&'a String, &'a T);
    type IntoIter = indexmap::map::Iter<'a, String, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.iter()
    }
}

/// The flag that gives values of this type.
#[cfg(feature = "cli")]
pub trait Flag: Clone + Send + Sync + 'static {
    const LONG: &str;
    const VALUE_NAME: &str;
    const HELP: &str;
    const HEADING: &str;

    fn parse(text: &str) -> Result<(String, Self), String>;
}

#[cfg(feature = "cli")]
impl<T: Flag> clap::Args for ByName<T> {
    fn augment_args(command: clap::Command) -> clap::Command {
        let flag = clap::Arg::new(T::LONG).long(T::LONG).value_name(T::VALUE_NAME);
        let flag = flag.action(clap::ArgAction::Append).value_parser(T::parse);
        command.arg(flag.help(T::HELP).help_heading(T::HEADING))
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Self::augment_args(command)
    }
}

#[cfg(feature = "cli")]
impl<T: Flag> clap::FromArgMatches for ByName<T> {
    fn from_arg_matches(given: &clap::ArgMatches) -> Result<Self, clap::Error> {
        let mut values = IndexMap::new();
        for (name, value) in given.get_many::<(String, T)>(T::LONG).into_iter().flatten() {
            if values.insert(name.clone(), value.clone()).is_some() {
                let message = format!("--{} names `{name}` twice\n", T::LONG);
                return Err(clap::Error::raw(clap::error::ErrorKind::ArgumentConflict, message));
            }
        }
        Ok(Self(values))
    }

    fn update_from_arg_matches(&mut self, given: &clap::ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(given).map(|more| self.0.extend(more.0))
    }
}
