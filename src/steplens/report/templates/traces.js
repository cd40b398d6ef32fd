const BOUNDARIES = {
  checkpoint: "Check-point: the segment ends, and a reflection follows",
  termination: "Termination: the segment ends, and the final answer follows",
};

function rewardView(name, { reward, logit, overflow }) {
  const value = reward === null ? "not scored" : reward.toFixed(3);
  const text = `${name} ${value}${overflow ? " (beyond context)" : ""}`.trim();
  const chip = make("span", { className: "reward", title: logit === null ? "" : `logit ${logit}` }, text);
  return filled(chip, reward, "#b5dcf4");
}

function filled(chip, share, colour) {
  const edge = `${100 * Math.min(1, Math.max(0, share))}%`;
  chip.style.background = `linear-gradient(to right, ${colour} ${edge}, #fff ${edge})`;
  return chip;
}

function boundaryView({ ends, projections = {} }) {
  const chips = Object.entries(projections).map(([layer, value]) => {
    const text = `projection at ${layer}: ${value?.toFixed(2).replace("-", "−") ?? "not finite"}`;
    return filled(make("span", { className: "reward projection" }, text), value, "#f3c969");
  });
  return box(`boundary ${ends}`, make("span", {}, BOUNDARIES[ends]), chips);
}

// What the projections of a trace mean, or why it has none.
function projectionNote(trace, run) {
  if (!run.projected || !trace.steps.some((step) => step.ends)) return null;
  const read = trace.steps.some((step) => step.projections);
  return make(
    "p",
    { className: "muted" },
    read && "Projections are on the reflection direction, at the layer that separates validation boundaries best and at the steered one, if any. They are scaled so that in the training problems terminations average 0 and check-points 1. ",
    read && trace.split === "train" && make("span", { className: "caveat" }, "This trace helped to fit the direction."),
    trace.steps.some((step) => step.ends && !step.projections) && " Boundaries without a projection were not read, or gave no direction.",
  );
}

function stepView(step, guide) {
  if (step.left_out) return box("gap", `… ${step.left_out} steps left out …`);
  const candidates = step.candidates ?? [];
  const rejected = candidates.filter((each) => !each.chosen);
  const rewards = [
    ...Object.entries(step.rewards).map(([prm, scored]) => rewardView(prm, scored)),
    ...candidates.filter((each) => each.chosen).map((each) => rewardView(`chosen · ${guide}`, each)),
  ];
  const others = make(
    "details",
    {},
    make("summary", { className: "muted" }, `${rejected.length} rejected`),
    rejected.map((each) => box("candidate", stepText(each.text), rewardView("rejected", each))),
  );
  return [
    box("step", box("muted", step.number), stepText(step.text), box("rewards", rewards), rejected.length > 0 && others),
    step.ends && boundaryView(step),
  ];
}

function outcome({ correct, finish }) {
  if (!["eos", "recorded"].includes(finish)) return `cut off (${finish})`;
  return correct === null ? "not graded" : correct ? "right" : "wrong";
}

function traceView(trace, guide) {
  const facts = [
    outcome(trace),
    trace.answer === null ? "no answer" : `answer ${trace.answer}`,
    trace.gold && `gold ${trace.gold}`,
    trace.tokens !== null && `${trace.tokens} tokens`,
    "reflections" in trace && `${trace.reflections} reflection${trace.reflections === 1 ? "" : "s"}`,
  ];
  const steps = trace.steps.flatMap((step) => stepView(step, guide));
  return box("trace", box("muted", facts.filter(Boolean).join(" · ")), box("steps scroll", steps));
}

const opening = (text) => (text.length > 50 ? `${text.slice(0, 50)}…` : text);

function traceViewer(root) {
  const runs = data.traces.filter((run) => run.traces.length);
  if (!runs.length) return root.replaceChildren("There are no graded traces to show.");
  const [second, shown] = [box(""), box("")];
  const unguided = (run) => (run.projected ? "unguided, with projections" : "unguided");
  const name = (run) => `${run.policy} · ${run.dataset} · ${run.guide ? `guided by ${run.guide}` : unguided(run)}`;
  const identify = (run) => [run.policy, run.dataset, run.guide].filter(Boolean).join("/");
  const show = (run) => {
    const describe = (trace) => `${outcome(trace)}: ${opening(trace.problem)}`;
    const showTrace = (trace) =>
      shown.replaceChildren(box("", box("problem text", trace.problem), traceView(trace, run.guide), projectionNote(trace, run)));
    second.replaceChildren(
      chooser("Trace", "trace", run.traces, (trace) => String(run.traces.indexOf(trace) + 1), describe, showTrace),
      make("span", { className: "muted" }, ` ${run.traces.length} of ${run.total}`),
    );
  };
  root.replaceChildren(box("controls", chooser("Run", "run", runs, identify, name, show, { dependents: ["trace"] }), second), shown);
}

function steeredViewer(root) {
  const [second, third, shown] = [box(""), box(""), box("")];
  const side = (name, trace) => box("", make("h3", {}, name), trace ? traceView(trace) : "Not run on this problem.");
  const identify = (run) => `${run.policy} · ${run.dataset}`;
  const show = (run) => {
    const first = run.settings.find((each) => each.first);
    let [setting, problem] = [first, run.problems[0]];
    const { 1: won = 0, "-1": lost = 0, 0: same = 0 } = run.outcomes;
    const outcomes = ` On the first sample of each test problem it won ${won}, lost ${lost} and left ${same} alone.`;
    const refresh = () =>
      shown.replaceChildren(
        make("p", { className: "cost" }, setting.cost, setting.first && outcomes),
        box("problem text", run.unsteered[problem].problem),
        box("sides", side("Unsteered", run.unsteered[problem]), side(setting.name, setting.traces[problem])),
      );
    const describe = (id) => {
      const [before, after] = [run.unsteered[id], setting.traces[id]];
      return `${outcome(before)} → ${after ? outcome(after) : "not run"}: ${opening(before.problem)}`;
    };
    const listProblems = () =>
      third.replaceChildren(chooser("Problem", "problem", run.problems, String, describe, (id) => { problem = id; refresh(); }));
    const name = (each) => each.name;
    second.replaceChildren(chooser("Setting", "setting", run.settings, name, name, (each) => { setting = each; listProblems(); }, { first }));
  };
  const sweeps = chooser("Run", "sweep", data.steered, identify, identify, show, { dependents: ["setting", "problem"] });
  root.replaceChildren(box("controls", sweeps, second, third), shown);
}
