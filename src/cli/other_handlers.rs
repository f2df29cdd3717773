//! Flags of the handlers that users come from, each with its counterpart. `docs/migrating.md` lists the same.

const AWS: &str = "aws-node-termination-handler";
const GOOGLE: &str = "Google's k8s-node-termination-handler";
const AKS: &str = "aks-node-termination-handler";

const NOT_SUPPORTED: &str = "it is not supported";
const NO_QUEUE: &str = "queue mode is not supported";
const NOT_NEEDED: &str = "leave it out, as last-call needs no such setting";

/// The handler, its flags without their dashes, and what to do instead.
pub const FLAGS: &[(&str, &[&str], &str)] = &[
    (
        AWS,
        &["enable-spot-interruption-draining"],
        "use --on preemption=drain, the default, or --on preemption=ignore",
    ),
    (
        AWS,
        &["enable-scheduled-event-draining"],
        "use --on maintenance=drain:1h, the default, or --on maintenance=ignore",
    ),
    (
        AWS,
        &["enable-asg-lifecycle-draining"],
        "use --on scale-in=drain, the default, or --on scale-in=ignore",
    ),
    (AWS, &["enable-rebalance-monitoring"], "use --on rebalance=cordon"),
    (AWS, &["enable-rebalance-draining"], "use --on rebalance=drain"),
    (AWS, &["cordon-only"], "use --on KIND=cordon for each kind"),
    (
        AWS,
        &["node-termination-grace-period"],
        "use --window KIND=DURATION, or a lead as in --on maintenance=drain:10m",
    ),
    (
        AWS,
        &["pod-termination-grace-period", "grace-period"],
        "each pod gets its own grace, cut to the deadline; only drain has --grace-period",
    ),
    (AWS, &["ignore-daemon-sets"], "use --daemonsets keep"),
    (
        AWS,
        &["delete-local-data"],
        "a notice always drains pods with an emptyDir; drain has --delete-emptydir-data",
    ),
    (AWS, &["taint-node", "taint-effect"], "use --taint"),
    (AWS, &["pod-name", "pod-namespace"], "set the variables POD_NAME and POD_NAMESPACE"),
    (
        AWS,
        &["kubernetes-service-host", "kubernetes-service-port"],
        "set the variables KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT",
    ),
    (AWS, &["webhook-headers"], "use --webhook-header"),
    (AWS, &["webhook-proxy"], "set the variable HTTPS_PROXY"),
    (AWS, &["json-logging", "log-format-version"], "use --log-format json"),
    (
        AWS,
        &[
            "enable-prometheus-server",
            "prometheus-server-port",
            "enable-probes-server",
            "probes-server-port",
            "probes-server-endpoint",
        ],
        "use --listen",
    ),
    (AWS, &["emit-kubernetes-events"], "leave it out, as Events are always written"),
    (
        AWS,
        &[
            "metadata-tries",
            "kube-api-qps",
            "kube-api-burst",
            "use-apiserver-cache",
            "uptime-from-file",
            "workers",
        ],
        NOT_NEEDED,
    ),
    (AWS, &["enable-out-of-service-taint", "kubernetes-events-extra-annotations"], NOT_SUPPORTED),
    (
        AWS,
        &[
            "enable-sqs-termination-draining",
            "queue-url",
            "aws-region",
            "aws-endpoint",
            "check-tag-before-draining",
            "check-asg-tag-before-draining",
            "managed-tag",
            "managed-asg-tag",
            "use-provider-id",
            "complete-lifecycle-action-delay-seconds",
            "delete-sqs-msg-if-node-not-found",
            "heartbeat-interval",
            "heartbeat-until",
            "sqs-msg-visibility-timeout-sec",
        ],
        NO_QUEUE,
    ),
    (GOOGLE, &["in-cluster"], "leave it out, or use --kubeconfig outside a pod"),
    (
        GOOGLE,
        &["logtostderr", "alsologtostderr", "v", "stderrthreshold", "vmodule", "log_backtrace_at", "log_dir"],
        "logs always go to stderr; use --log-level",
    ),
    (AKS, &["node"], "use --node-name"),
    (AKS, &["endpoint"], "use --metadata-url, without the path"),
    (AKS, &["period"], "use --poll-interval"),
    (AKS, &["drainOnFreezeEvent"], "use --on pause=drain"),
    (
        AKS,
        &["podGracePeriodSeconds"],
        "each pod gets its own grace, cut to the deadline; only drain has --grace-period",
    ),
    (AKS, &["nodeGracePeriodSeconds"], "the event's own time is used; see --window and --on KIND=drain:LEAD"),
    (AKS, &["disableEviction"], "use --removal delete"),
    (AKS, &["dryRun"], "use --dry-run"),
    (AKS, &["taint.node", "taint.effect"], "use --taint"),
    (AKS, &["webhook.url"], "use --webhook-url"),
    (AKS, &["webhook.contentType"], "use --webhook-header"),
    (AKS, &["webhook.template"], "use --webhook-template"),
    (AKS, &["webhook.template-file"], "use --webhook-template-file"),
    (AKS, &["webhook.http-proxy"], "set the variable HTTPS_PROXY"),
    (
        AKS,
        &["telegram.token", "telegram.chatID", "alert.message"],
        "use --webhook-url with --webhook-template",
    ),
    (AKS, &["web.address"], "use --listen"),
    (AKS, &["log.level"], "use --log-level"),
    (AKS, &["log.pretty"], "use --log-format text"),
    (AKS, &["config"], "there is no configuration file; use flags, or LAST_CALL_* variables"),
    (
        AKS,
        &["resource.name", "request.timeout", "gracePeriodSeconds", "webhook.timeout", "webhook.retries"],
        NOT_NEEDED,
    ),
    (AKS, &["exitAfterNodeDrain", "webhook.method", "webhook.insecureSkip", "sentry.dsn"], NOT_SUPPORTED),
];

/// Go's flags take one dash or two. The value is never repeated, as it may be a secret.
pub fn advice(flag: &str) -> Option<String> {
    let name = flag.strip_prefix('-')?.trim_start_matches('-');
    let (handler, _, advice) = FLAGS.iter().find(|(_, names, _)| names.contains(&name))?;
    Some(format!("{flag} is a flag of {handler}; {advice} (see docs/migrating.md)"))
}
