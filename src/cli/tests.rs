use std::collections::BTreeSet;
use std::time::Duration;

use kube::core::SelectorExt;
use proptest::prelude::*;

use super::*;
use crate::fleet::Selection;
use crate::model::{Action, Kind};
use crate::report::Context;

fn parsed(words: &[&str], variables: &[(&str, &str)]) -> Result<Command, String> {
    let arguments = ["last-call"].iter().chain(words).map(Into::into).collect();
    let variable =
        |name: &str| variables.iter().find(|(known, _)| *known == name).map(|(_, value)| (*value).to_owned());
    match parse(arguments, variable) {
        Ok(cli) => Ok(cli.command),
        Err(Stop::Usage(problem)) => Err(problem),
        Err(Stop::Show(_)) => Err("help".into()),
    }
}

fn run_flags(words: &[&str], variables: &[(&str, &str)]) -> run::Flags {
    let Ok(Command::Run(flags)) = parsed(&[&["run"], words].concat(), variables) else { panic!("{words:?}") };
    flags
}

fn flags_of(subcommands: &[&str]) -> BTreeSet<String> {
    let command = Cli::command();
    let arguments =
        subcommands.iter().flat_map(|name| command.find_subcommand(name).unwrap().get_arguments());
    arguments.filter_map(clap::Arg::get_long).map(|long| format!("--{long}")).collect()
}

fn manual(page: &str) -> String {
    std::fs::read_to_string(format!("{}/docs/{page}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

#[test]
fn the_reference_lists_every_flag_and_no_other() {
    let page = manual("reference.md");
    let rows = page.lines().filter_map(|line| line.strip_prefix("| `--")?.split([' ', '`', '[']).next());
    assert_eq!(
        rows.map(|name| format!("--{name}")).collect::<BTreeSet<_>>(),
        flags_of(&["run", "drain", "restore", "check", "status", "audit", "simulate"])
    );
}

#[test]
fn every_foreign_flag_is_refused_with_advice_and_is_in_the_manual() {
    let page = manual("migrating.md");
    for (handler, names, advice) in other_handlers::FLAGS {
        for (name, dashes) in names.iter().flat_map(|name| [(name, "-"), (name, "--")]) {
            for words in [vec!["run", &format!("{dashes}{name}=1")], vec![&format!("{dashes}{name}"), "1"]] {
                let problem = parsed(&words, &[]).err().unwrap();
                assert!(problem.contains(handler) && problem.contains(advice), "{words:?}: {problem}");
            }
            assert!(page.contains(&format!("-{name}`")), "docs/migrating.md lacks {name}");
        }
    }
}

#[test]
fn every_flag_of_run_is_a_variable() {
    for flag in flags_of(&["run"]) {
        let name = parse::variable_of(&flag);
        let takes_any_text =
            ["--kubeconfig", "--context"].contains(&flag.as_str()) || parse::takes_a_secret(&flag);
        let problem = parsed(&["run"], &[(&name, "?")]).err();
        assert_eq!(problem.is_some_and(|problem| problem.starts_with(&name)), !takes_any_text, "{flag}");
    }
    assert!(parsed(&["drain"], &[("LAST_CALL_FORCE", "?"), ("LAST_CALL_PROVIDER", "?")]).is_ok());
}

#[test]
fn a_flag_beats_its_variable_and_lists_add_up() {
    let variables = [
        ("LAST_CALL_ON", "pause=drain"),
        ("LAST_CALL_WINDOW", "signal=90, scale-in=5m"),
        ("LAST_CALL_RELEASE", "True"),
    ];
    let policy =
        run_flags(&["--on", "Rebalance=CORDON,signal=report", "--on=maintenance=drain:10m"], &variables)
            .settings(&Context::new("node"))
            .unwrap()
            .policy;

    let actions = [Kind::Pause, Kind::Rebalance, Kind::Signal].map(|kind| policy.response(kind).action);
    assert_eq!(actions, [Action::Report, Action::Cordon, Action::Report]);
    assert_eq!(policy.response(Kind::Maintenance).lead, Some(Duration::from_mins(10)));
    assert_eq!([Kind::Signal, Kind::ScaleIn].map(|kind| policy.window(kind).unwrap().as_secs()), [90, 300]);
    assert!(policy.release);
}

#[test]
fn the_load_balancer_switch_takes_a_boolean_and_leaves_a_nodes_name() {
    for (words, excludes) in
        [(&["node-1"][..], true), (&["false", "node-1"], false), (&["on", "node-1"], true)]
    {
        let words = [&["drain", "--exclude-from-load-balancers"], words].concat();
        let Ok(Command::Drain(flags)) = parsed(&words, &[]) else { panic!("{words:?}") };
        assert_eq!(flags.node.marking().exclude_from_load_balancers, excludes);
        assert!(
            matches!(flags.nodes.selection(), Selection::Named(names) if names == ["node-1"]),
            "{words:?}"
        );
    }
}

#[test]
fn durations_are_humantime_or_bare_seconds() {
    let millis = ["90", " 1m 30s ", "1.5", "0", "500ms", "1m30", "-1", "", "2y", "2M"]
        .map(|text| values::duration(text).ok().map(|d| d.as_millis()));
    assert_eq!(
        millis,
        [Some(90_000), Some(90_000), Some(1500), Some(0), Some(500), None, None, None, None, None]
    );
}

#[test]
fn taints_come_in_three_spellings() {
    for (text, value) in [
        ("a.b/c:NoSchedule", ""),
        ("a.b/c=d:noschedule", "d"),
        ("a.b/c:d:NoSchedule", "d"),
        ("a.b/c::NoSchedule", ""),
    ] {
        let taint = names::taint(text).unwrap().unwrap();
        assert_eq!([&taint.key, &taint.value, &taint.effect], ["a.b/c", value, "NoSchedule"]);
    }
    assert_eq!(names::taint("None"), Ok(None));
    for bad in ["a", "a:b", ":NoSchedule", "a b:NoSchedule", "node.kubernetes.io/out-of-service:NoSchedule"] {
        assert!(names::taint(bad).is_err(), "{bad}");
    }
}

#[test]
fn selectors_mean_what_they_mean_to_kubectl() {
    let labels = [("app".to_owned(), "db".to_owned()), ("tier".to_owned(), String::new())].into();
    for text in ["app=db", "app == db, tier", "app!=web,!env", "app in (web, db),env notin (a)", "tier="] {
        assert!(names::selector(text).unwrap().matches(&labels), "{text}");
    }
    for text in ["app=web", "app=db,env", "app notin (db)", "!tier"] {
        assert!(!names::selector(text).unwrap().matches(&labels), "{text}");
    }
    for bad in ["", "app=db,", "app in db", "app in (db", "a=b=c", "a>1"] {
        assert!(names::selector(bad).is_err(), "{bad}");
    }
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn any_value_is_taken_or_refused_in_one_line_that_names_the_flag(value in crate::testing::mangled(&[
        "1h30m", "maintenance=drain:1h", "preemption=150s", "a.b/c=d:NoSchedule", "app in (a,b),!c", "shop/web",
        "[::1]:9797", "http://[fd00::1]:80", "2127-03-04T10:00:00Z", "18446744073709551615s",
    ])) {
        for (subcommand, flag) in ["run", "drain"].into_iter().flat_map(|name| flags_of(&[name]).into_iter().map(move |flag| (name, flag))) {
            let (word, needed) = (format!("{flag}={value}"), (flag == "--as-group").then_some("--as=someone"));
            if let Err(problem) = parsed(&[subcommand, &word].into_iter().chain(needed).collect::<Vec<_>>(), &[]) {
                prop_assert!(problem.lines().count() == 1 && problem.contains(&flag) && problem.contains("expected"), "{}", problem);
            }
        }
    }

    #[test]
    fn any_webhook_setting_is_taken_or_refused_by_its_name(value in crate::testing::mangled(&[
        "Authorization: Bearer a\r\nX-Team: b", "ftp://example.com/a?b", r#"{"text": "{{ text }}", "result": {{ result | tojson }}}"#,
        "{% for pod in result.pods %}{{ pod.name }}{% endfor %}",
    ])) {
        for flag in ["--webhook-url", "--webhook-header", "--webhook-template"] {
            if let Err(failure) = run_flags(&[&format!("{flag}={value}")], &[]).webhook.receiver() {
                prop_assert!(matches!(&failure, Failure::Usage(problem) if problem.contains(flag)), "{:?}", failure);
            }
        }
    }
}
