//! `-h` fits on a screen: the flags that most people set, and one example. `--help` has all, in their groups.

use clap::{Arg, Command};

struct Brief {
    command: &'static str,
    /// Each by its long name, with a few words in place of its description.
    flags: &'static [(&'static str, &'static str)],
    example: &'static str,
}

const SELECTOR: (&str, &str) = ("selector", "The nodes with these labels");
const CONTEXT: (&str, &str) = ("context", "The kubeconfig's context");
const OUTPUT: (&str, &str) = ("output", "text or json");
const DRY_RUN: (&str, &str) = ("dry-run", "Show the plan, and change nothing");
const YES: (&str, &str) = ("yes", "Do not ask first");
const NODE_NAME: (&str, &str) = ("node-name", "This node, if it is not found");
const PROVIDER: (&str, &str) = ("provider", "The cloud, or none");

const BRIEFS: [Brief; 7] = [
    Brief {
        command: "run",
        flags: &[
            NODE_NAME,
            PROVIDER,
            ("on", "What to do about a kind of notice"),
            ("listen", "Serve probes and metrics"),
            ("webhook-url", "Called at each notice and result"),
            DRY_RUN,
        ],
        example: "run --on rebalance=cordon --listen :9797",
    },
    Brief { command: "check", flags: &[NODE_NAME, PROVIDER, OUTPUT], example: "check" },
    Brief {
        command: "drain",
        flags: &[
            SELECTOR,
            ("deadline", "When the machine goes, such as 2m"),
            ("max-nodes", "Nodes at a time"),
            ("timeout", "Give up after this long"),
            DRY_RUN,
            YES,
            CONTEXT,
        ],
        example: "drain node-1 --deadline 2m --dry-run",
    },
    Brief {
        command: "restore",
        flags: &[
            SELECTOR,
            ("force", "Call off a real preemption too"),
            ("max-nodes", "Nodes at a time"),
            DRY_RUN,
            CONTEXT,
        ],
        example: "restore node-1",
    },
    Brief { command: "status", flags: &[SELECTOR, OUTPUT, CONTEXT], example: "status -l pool=spot" },
    Brief {
        command: "audit",
        flags: &[
            SELECTOR,
            ("deadline", "The notice's window, if not the cloud's"),
            ("namespace", "Only this namespace's workloads"),
            ("by", "Take away together the nodes that share it"),
            ("strict", "End with status 3 if there is a finding"),
            OUTPUT,
            CONTEXT,
        ],
        example: "audit --by topology.kubernetes.io/zone",
    },
    Brief {
        command: "simulate",
        flags: &[
            ("kind", "The kind of notice"),
            ("deadline", "The notice's window"),
            ("keep", "Leave the node drained"),
            YES,
            CONTEXT,
        ],
        example: "simulate node-1 --deadline 30s",
    },
];

/// `program` is what the usage and the examples begin with.
pub fn arrange(command: Command, program: &'static str) -> Command {
    let command = command.mut_subcommands(|subcommand| {
        match BRIEFS.iter().find(|brief| brief.command == subcommand.get_name()) {
            Some(brief) => {
                with_example(subcommand.mut_args(|flag| brief.place(flag)), program, brief.example)
            }
            None => subcommand,
        }
    });
    with_example(command, program, "audit").bin_name(program)
}

/// The examples that the command has so far become those of `--help`.
fn with_example(command: Command, program: &str, example: &str) -> Command {
    let all = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    command
        .after_long_help(all.replace("\n  last-call ", &format!("\n  {program} ")))
        .after_help(format!("Example: {program} {example}"))
}

impl Brief {
    fn place(&self, flag: Arg) -> Arg {
        let description = flag.get_help().cloned().unwrap_or_default();
        match self.flags.iter().find(|(name, _)| flag.get_long() == Some(name)) {
            Some((_, words)) => flag.help_heading(None).help(words).long_help(description),
            None if flag.is_positional() => flag,
            None => flag.hide_short_help(true),
        }
    }
}
