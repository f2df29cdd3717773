//! The flags for pods. An agent tells its own on its Node, so that a forecast can go by them.

use std::time::Duration;

use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Args, Command, FromArgMatches};
use kube::core::Selector;

use super::values::{self, Maybe};
use super::{names, variable};
use crate::model::{Ability, FlagValues, ObjectName, Profile, Tier};
use crate::plan::{DaemonSets, Removal, Rules};

pub struct PodFlags {
    parsed: Parsed,
    /// Those that were typed, or set by a variable.
    given: FlagValues,
}

impl PodFlags {
    pub fn rules(&self) -> Rules {
        self.parsed.rules()
    }

    pub fn departures_from_defaults(&self) -> FlagValues {
        let mut departures = self.given.clone();
        for flag in command().get_arguments() {
            let default = flag.get_default_values().iter().map(|value| value.to_string_lossy());
            departures.retain(|name, values| {
                name != long(flag) || !default.clone().eq(values.iter().map(String::as_str))
            });
        }
        departures
    }

    /// The rules by which an agent drains, as far as this command's own flags do not take the place of its.
    /// A flag or a value that only another release knows counts as not set.
    pub fn rules_of(&self, agent: &Profile) -> Rules {
        let parse = |flags: &FlagValues| {
            let words =
                flags.iter().flat_map(|(name, values)| values.iter().map(move |it| format!("--{name}={it}")));
            Parsed::from_arg_matches(&command().try_get_matches_from(words).ok()?).ok()
        };
        let mut flags = agent.flags.clone();
        flags.retain(|name, values| parse(&[(name.clone(), values.clone())].into()).is_some());
        flags.extend(self.given.clone());
        let rules = parse(&flags).as_ref().unwrap_or(&self.parsed).rules();
        let is_barred = agent.lacks.contains(&Ability::Replace) && !self.given.contains_key("replace");
        Rules { replace: rules.replace && !is_barred, agent: agent.pod.clone(), ..rules }
    }
}

fn command() -> Command {
    Parsed::augment_args(Command::new("").no_binary_name(true))
}

fn long(flag: &Arg) -> &str {
    flag.get_long().unwrap_or_default()
}

impl FromArgMatches for PodFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let typed = |flag: &Arg| {
            let id = flag.get_id().as_str();
            let values =
                matches.get_raw(id).filter(|_| matches.value_source(id) == Some(ValueSource::CommandLine))?;
            Some((long(flag).into(), values.map(|value| value.to_string_lossy().into()).collect()))
        };
        Ok(Self {
            parsed: Parsed::from_arg_matches(matches)?,
            given: command().get_arguments().filter_map(typed).collect(),
        })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|flags| *self = flags)
    }
}

impl Args for PodFlags {
    fn augment_args(command: Command) -> Command {
        Parsed::augment_args(command)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Parsed::augment_args_for_update(command)
    }
}

#[derive(Args)]
#[command(next_help_heading = "Pods")]
struct Parsed {
    /// Time kept at the end for system and node pods, up to half of the window. auto is what they ask for,
    /// up to a third of the window and 30s
    #[arg(long, value_name = "DURATION", default_value = "auto", value_parser = values::duration_or_auto)]
    system_pod_grace_period: Maybe<Duration>,

    /// Namespaces whose pods go in the system tier
    #[arg(long, value_name = "NAMES", value_delimiter = ',', default_value = "kube-system", value_parser = names::namespace)]
    system_namespaces: Vec<String>,

    /// Put the pods that match a label selector in a tier: regular, system or node. Repeat the flag, or use ';'
    #[arg(long, value_name = "TIER=SELECTOR", value_delimiter = ';', value_parser = names::tier)]
    tier: Vec<(Tier, Selector)>,

    /// What happens to DaemonSet pods: last stops them after the others, and keep leaves them running
    /// [default: last with a deadline, keep without]
    #[arg(long, value_name = "WHEN", value_parser = values::choice::<DaemonSets>)]
    daemonsets: Option<DaemonSets>,

    /// Pods to leave alone, as NAMESPACE/NAME or NAME:NAMESPACE
    #[arg(long, value_name = "PODS", value_delimiter = ',', value_parser = names::pod)]
    exclude_pods: Vec<ObjectName>,

    /// Leave alone the pods that match this label selector
    #[arg(long, value_name = "SELECTOR", value_parser = names::selector)]
    exclude_selector: Option<Selector>,

    /// A pod stops waiting for its PodDisruptionBudget when only this much time is left for it to stop.
    /// auto is half of the time that it had
    #[arg(long, value_name = "DURATION", default_value = "auto", value_parser = values::duration_or_auto)]
    min_grace: Maybe<Duration>,

    /// How to treat PodDisruptionBudgets: auto honours one until only --min-grace is left; delete ignores them;
    /// evict never overrides one
    #[arg(long, value_name = "HOW", default_value = "auto", value_parser = values::choice::<Removal>)]
    removal: Removal,

    /// With a deadline, keep a Deployment's pod serving until a replacement is Ready, if its Service would
    /// otherwise run short. false turns all replacing off
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_value = "true", default_missing_value = "true")]
    #[arg(action = clap::ArgAction::Set, value_parser = values::boolean)]
    replace: bool,

    /// Also replace the Deployments' pods that match this label selector first, with or without a deadline
    #[arg(long, value_name = "SELECTOR", value_parser = names::selector)]
    replace_selector: Option<Selector>,

    /// A pause for load balancers before the first delete. It is shortened if it would leave a pod less than
    /// its minimum grace
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = values::duration)]
    deregistration_delay: Duration,
}

impl Parsed {
    fn rules(&self) -> Rules {
        Rules {
            reserve: self.system_pod_grace_period,
            system_namespaces: self.system_namespaces.clone(),
            tiers: self.tier.clone(),
            daemonsets: self.daemonsets,
            excluded_pods: self.exclude_pods.clone(),
            excluded_labels: self.exclude_selector.clone(),
            pod_selector: None,
            agent: variable("POD_NAMESPACE")
                .zip(variable("POD_NAME"))
                .map(|(namespace, name)| ObjectName { namespace, name }),
            removal: self.removal,
            replace: self.replace,
            replace_selector: self.replace_selector.clone(),
            grace: None,
            min_grace: self.min_grace,
            deregistration_delay: self.deregistration_delay,
            terminating_timeout: None,
            objections: Vec::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn typed(words: &[&str]) -> PodFlags {
        PodFlags::from_arg_matches(&command().get_matches_from(words)).unwrap()
    }

    #[test]
    fn an_agents_flags_give_its_rules_again_unless_the_command_has_its_own() {
        let agent =
            typed(&["--tier=node=a in (b,c);system=d", "--min-grace=9", "--removal=auto", "--replace=no"]);
        let mut told = agent.departures_from_defaults();
        assert_eq!(told.keys().collect::<Vec<_>>(), ["min-grace", "replace", "tier"]);
        told.extend([("unheard-of".into(), vec!["1".into()]), ("daemonsets".into(), vec!["first".into()])]);
        let told = Profile { flags: told, ..Profile::default() };

        assert_eq!(format!("{:?}", typed(&[]).rules_of(&told)), format!("{:?}", agent.rules()));
        let rules = typed(&["--replace"]).rules_of(&told);
        assert!(rules.replace && rules.min_grace == Some(Duration::from_secs(9)));
    }
}
