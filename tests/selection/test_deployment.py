"""The choice of a recipe, its tables, and the recipe in use."""

import random
from collections import Counter
from itertools import permutations
from statistics import fmean

import numpy as np
import polars as pl
import pytest

import steplens
from benchmarks.alone.recipes import World, pool, simulate
from steplens.config.guidance import Deployment, Statistics
from steplens.core.storage import read_traces
from steplens.selection.deployment import Recipes
from steplens.selection.ranking import rank_on_samples
from steplens.selection.samples import Samples


def rows(problems=60, samples=4):
    """`stars` is a rating that helps, `noise` does not, and `grade` needs the gold.

    All but the noise repeats after six problems, so that replaying those six gives every mean.
    """
    noise = random.Random(0)
    for a in range(problems):
        rng = random.Random(a % 6)
        for _ in range(samples):
            slip = rng.choice([0, 0, 0, 1, 1, 2])
            yield {
                "problem": f"What is {a} + 7?",
                "response": f"It is \\boxed{{{a + 7 + slip}}}.",
                "answer": a + 7,
                "completion_tokens": rng.randrange(100, 900),
                "stars": round(rng.uniform(1, 6) + (0 if slip else 4), 2),
                "noise": noise.random(),
                "grade": float(not slip),
            }


@pytest.fixture(scope="module")
def audited():
    return steplens.audit(list(rows()), scores=["stars", "noise", "grade"], budget=1100)


def test_the_answer_opens_with_one_recipe_that_needs_no_gold(audited):
    first, chosen = audited.findings[0], audited.tables["deployment"]
    assert (first.verdict, first.advised) == ("helps", True)
    assert first.text.startswith("Within 1,100 tokens a problem, use ")
    assert chosen["goal"].to_list() == ["best", "cheapest", "budget"]
    assert chosen["prms"].to_list() == [["stars"]] * 3
    assert chosen["left_out"][0].to_list() == ["grade"]
    assert chosen["tokens"][2] <= 1100 and not chosen["tokens_estimated"].any()
    assert chosen["vote_ci_low"][0] > 0


@pytest.mark.parametrize("goal", ["cheapest", "budget"])
def test_replaying_the_recipe_gives_the_tables_numbers(audited, goal):
    recipe, samples, outcomes = audited.recipe(goal), list(rows(6)), []
    for start in range(0, len(samples), 4):
        known = {}
        for order in permutations(range(start, start + 4)):
            for n in range(1, 5):
                taken = [samples[at] for at in order[:n]]
                texts, stars, tokens = (
                    [each[key] for each in taken]
                    for key in ("response", "stars", "completion_tokens")
                )
                if order[:n] not in known:
                    known[order[:n]] = recipe(texts, stars, tokens=tokens)
                if known[order[:n]].done:
                    break
            is_right = known[order[:n]].answer == str(samples[start]["answer"])
            outcomes.append((is_right, n, sum(min(t, recipe.cap or t) for t in tokens)))
    settings = {key: getattr(recipe, key) for key in ("strategy", "n", "lead", "cap")}
    row = audited.tables["strategies"].filter(
        pl.col("prms").list.first() == "stars",
        *(pl.col(key).eq_missing(value) for key, value in settings.items()),
    )
    expected = row.select("accuracy", "samples", "tokens").row(0)
    assert np.mean(outcomes, axis=0) == pytest.approx(expected)


def test_a_saved_recipe_loads_and_names_what_it_lacks(audited, tmp_path):
    recipe = steplens.load_recipe(audited.save(tmp_path / "results/mine"))
    assert not recipe([]).done
    texts = ["\\boxed{0.5}", None, "\\boxed{3}", "\\boxed{\\frac{1}{2}}"]
    assert recipe(texts, {"stars": [9, None, 1, 8]})[:2] == (True, "0.5")
    with pytest.raises(steplens.InputError, match="one of 'stars' for each"):
        recipe(texts, [1])
    with pytest.raises(steplens.InputError, match="'stars' has 'good' for a response; give a"):
        recipe(texts, [9, None, "good", 8])
    with pytest.raises(steplens.InputError, match="did you mean 'cheapest'"):
        audited.recipe("cheap")


def test_a_pool_of_answers_and_counts_needs_no_scorer():
    listed = [["1", 100], ["1", 200], ["2", 300], ["", 600], ["1", 0]]
    answers = [{"problem_num": n, "gold_answer": "1", "all_answers": listed} for n in range(9)]
    result = steplens.audit(answers, budget=10)
    one = result.tables["strategies"].filter(strategy="one_sample")
    assert one.select("accuracy", "tokens").row(0) == pytest.approx((0.6, 300))
    assert "Use a majority vote" in repr(result) and "no recipe fits 10 tokens" in repr(result)
    assert result.recipe()(["\\boxed{1}"] * 5).answer == "1"


def test_missing_scores_that_could_turn_the_advice_leave_it_open():
    samples = [
        row | {"stars": row["stars"] if at % 7 < 2 else None} for at, row in enumerate(rows())
    ]
    first = steplens.audit(samples, scores="stars").findings[0]
    assert first.verdict == "cannot_tell" and "A score is missing" in str(first.caveats)


def test_every_recipe_without_a_scorer_is_that_of_a_plain_count():
    samples, _ = pool(np.random.default_rng(0), World(12, 4, 0, 0))
    problems = samples.traces.select("answer_class", "cost").to_numpy().reshape(12, 4, 2).tolist()

    def run(row, order):
        votes, answer, spent, finished = Counter(), None, [], []
        for given, tokens in order[: row.n]:
            spent.append(min(tokens, row.cap or tokens))
            if tokens <= (row.cap or tokens):
                finished.append((tokens, given))
                votes[given] += 1
                answer = given if votes[given] > votes[answer] else answer
            first, second = [*sorted(votes.values(), reverse=True), 0, 0][:2]
            if row.lead and first - second >= row.lead:
                break
        if row.strategy in ("shortest", "first_to_finish") and finished:
            least, answer = min(finished)
            spent = [least] * row.n if row.strategy == "first_to_finish" else spent
        return answer == 0, len(spent), sum(spent)

    tried = Recipes(samples, {}, {}, Statistics()).rows()
    assert len({(row.strategy, row.cap) for row in tried}) > 6
    for row in tried:
        outcomes = [run(row, order) for each in problems for order in permutations(each)]
        expected = [*map(fmean, zip(*outcomes, strict=True))]
        assert [row.accuracy, row.samples, row.tokens] == pytest.approx(expected), row


def test_a_cap_is_advised_where_long_traces_are_wrong():
    samples, _ = pool(np.random.default_rng(0), World(200, 8, 0, 0))
    traces = samples.traces.with_columns(cost=pl.when("correct").then(100.0).otherwise("cost"))
    best, cheapest = Recipes(Samples(traces), {}, {}, Statistics()).choose(Deployment())
    assert best.accuracy > 0.9 and best.over_vote.verdict == "helps"
    assert cheapest.tokens < 0.3 * 8 * traces["cost"].mean()


def test_no_goal_is_left_with_a_recipe_that_another_goals_beats():
    for seed in range(12):
        samples, _ = pool(np.random.default_rng(seed), World(60, 4, 0, 0))
        cost = pl.col("cost") * pl.when("correct").then(0.7).otherwise(1.0)
        recipes = Recipes(Samples(samples.traces.with_columns(cost=cost)), {}, {}, Statistics())
        budget = 3 * samples.traces["cost"].mean()
        best, cheapest, within = recipes.choose(Deployment(budget=budget))
        assert best.accuracy >= max(cheapest.accuracy, within.accuracy) - 1e-9
        assert cheapest.tokens > budget or within.accuracy >= cheapest.accuracy - 1e-9
        assert cheapest.tokens <= best.tokens and within.tokens <= budget


@pytest.mark.parametrize(("share", "strategy"), [(0.95, "guided"), (0.5, "majority")])
def test_a_search_is_the_recipe_only_if_it_beats_the_vote(share, strategy):
    rng = np.random.default_rng(0)
    samples, _ = pool(rng, World(200, 4, 0, 0))
    search = samples.traces.filter(sample=0).with_columns(
        correct=rng.random(200) < share, cost=2000.0, scorer_calls=20
    )
    best, _ = Recipes(samples, {}, {"prm": search}, Statistics()).choose(Deployment())
    assert best.strategy == strategy


def test_noise_is_rarely_advised_and_the_interval_covers():
    advised, covered, _ = simulate(World(200, 2, 20, 0), 60)
    # A true coverage of 95% gives less than this in one of a hundred such simulations.
    assert advised <= 0.05 and covered >= 0.88


def test_the_best_of_equal_scorers_is_not_overstated():
    advised, covered, error = simulate(World(200, 3, 5, 1), 40)
    # The mean error has a standard error of 0.4 points.
    assert advised > 0.9 and covered >= 0.85 and error < 0.01


def test_the_ranking_does_not_overstate_the_best_of_equals():
    rng, gaps = np.random.default_rng(0), []
    for _ in range(10):
        samples, scores = pool(rng, World(100, 2, 10, 0))
        keys = samples.traces.select("problem_id", "sample", step=0)
        steps = {prm: keys.with_columns(logit=s.rank, reward=s.reward) for prm, s in scores.items()}
        first = rank_on_samples(samples, steps, "min", Statistics())[0]
        gaps.append(first.select("accuracy", "held_out_accuracy").row(0) - samples.single.mean())
    flattered, held_out = np.mean(gaps, axis=0)
    assert flattered > 0.03 and held_out < 0.02


def test_named_columns_of_bare_answers_keep_a_sample_without_one():
    answers = [
        {"id": n, "gold": "1/2", "said": said, "used": used}
        for n in range(5)
        for said, used in [("0.5", 100), ("\\frac{1}{2}", 200), ("3", 300), ("", 1000)]
    ]
    result = steplens.audit(
        answers, columns={"problem": "id", "response": "said", "tokens": "used"}
    )
    one = result.tables["strategies"].filter(strategy="one_sample")
    assert one.select("accuracy", "tokens").row(0) == pytest.approx((0.5, 400))


def test_counts_leave_the_imported_traces_as_they_were(audited, tmp_path):
    traces = read_traces([*audited.save(tmp_path / "mine").glob("traces/*/*/imported.parquet")])
    assert {trace.spent_tokens for trace in traces} == {None}
