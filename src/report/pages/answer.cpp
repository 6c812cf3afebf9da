// The sentences at the head of a page: which provider is fastest, and which are right.

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "report/pages/results_parts.h"

namespace gpubench {
namespace {

using Names = std::vector<std::string>;

// "a", "a and b", "a, b, c and 7 more"
std::string in_words(Names names) {
  constexpr std::size_t kMostNames = 4;
  if (names.size() > kMostNames) {
    names[kMostNames - 1] = fmt::format("{} more", names.size() - kMostNames + 1);
    names.resize(kMostNames);
  }
  if (names.size() < 2) return join(names, "");
  return join({names.begin(), names.end() - 1}, ", ") + " and " + names.back();
}

std::string they_are(const Names& names, const char* what) {
  return fmt::format("{} {} {}.", in_words(names), names.size() == 1 ? "is" : "are", what);
}

struct Tally {
  int cases = 0;
  int right = 0;
  int doubtful = 0;  // of the right ones
  int wrong = 0;
  int failed = 0;  // the wrong ones too
};

// The providers, by how they fared.
struct Verdicts {
  Names right;
  Names doubtful;  // no case failed, but one proves nothing
  Names wrong;
  Names broken;  // by an error or a timeout
  Names absent;
  Names partly_failed;  // with the count of their failures
};

Verdicts verdicts_of(const std::vector<const Row*>& rows) {
  std::map<std::string, Tally> tallies;
  for (const Row* row : rows) {
    Tally& tally = tallies[row->provider];
    ++tally.cases;
    tally.right += row->status == Status::ok ? 1 : 0;
    tally.doubtful += row->doubt().empty() ? 0 : 1;
    tally.wrong += row->status == Status::wrong ? 1 : 0;
    tally.failed += is_failure(row->status) ? 1 : 0;
  }
  Verdicts verdicts;
  for (const auto& [provider, tally] : tallies) {
    (tally.wrong > 0      ? verdicts.wrong
     : tally.failed > 0   ? verdicts.broken
     : tally.doubtful > 0 ? verdicts.doubtful
     : tally.right > 0    ? verdicts.right
                          : verdicts.absent)
        .push_back(provider);
    if (tally.failed > 0 && tally.right > 0)
      verdicts.partly_failed.push_back(
          fmt::format("{} ({} of {})", provider, tally.failed, counted(tally.cases, "case")));
  }
  return verdicts;
}

Names correctness_sentences(const Verdicts& verdicts) {
  Names sentences;
  if (!verdicts.wrong.empty()) sentences.push_back(they_are(verdicts.wrong, "WRONG"));
  if (!verdicts.broken.empty()) sentences.push_back(in_words(verdicts.broken) + " FAILED to run.");
  if (const Names& names = verdicts.doubtful; !names.empty())
    sentences.push_back(fmt::format("The check cannot tell whether {} {} right.", in_words(names),
                                    names.size() == 1 ? "is" : "are"));
  const std::size_t right = verdicts.right.size();
  if (right > 1 && sentences.empty() && verdicts.absent.empty()) {
    sentences.push_back(right == 2 ? "Both providers are right."
                                   : fmt::format("All {} providers are right.", right));
  } else if (right > 2) {
    sentences.push_back(fmt::format("{} providers are right.", right));
  } else if (right > 0) {
    sentences.push_back(they_are(verdicts.right, "right"));
  }
  if (sentences.empty()) sentences.emplace_back("No provider ran.");
  return sentences;
}

// `among` is empty, or says that some providers are left out.
std::string speed_sentence(const Ranking& ranking, const char* among) {
  const Lead& nearest = ranking.leads.front();
  Names tied = {ranking.leader};
  for (const Lead& lead : ranking.leads) {
    if (!lead.has_interval) return "There are too few samples to name the fastest.";
    if (lead.is_lost()) return "No provider beats all the others.";
    if (!lead.is_clear()) tied.push_back(lead.rival);
  }
  if (tied.size() > 1) return fmt::format("{} tie for fastest{}.", in_words(tied), among);
  const std::string claim = fmt::format("{} is fastest{}{}", ranking.leader, among,
                                        ranking.leader_cases < ranking.cases ? " where it ran" : "");
  if (!ranking.has_ratios) return claim + ".";
  return fmt::format("{}: {} as fast as {}{}.", claim, ratio_text(nearest.speedup), nearest.rival,
                     ranking.leads.size() > 1 ? ", the next" : "");
}

// What the headline's figure rests on, or how close the tie is.
Names speed_details(const Ranking& ranking) {
  if (!std::ranges::all_of(ranking.leads, &Lead::has_interval))
    return {fmt::format("It takes --iters {} or more.", kFewestSamplesForInterval)};
  if (std::ranges::any_of(ranking.leads, &Lead::is_lost))
    return {"Each pair is compared on the cases that both ran."};
  if (!ranking.has_ratios) return {};
  const auto tie = std::ranges::find(ranking.leads, false, &Lead::is_clear);
  const Lead& lead = tie != ranking.leads.end() ? *tie : ranking.leads.front();
  Names sentences;
  if (!lead.is_clear()) {
    sentences.push_back(fmt::format("{} is {}× as fast as {}, which is too close to call.", ranking.leader,
                                    range_text(lead.speedup.low, lead.speedup.high), lead.rival));
  }
  if (lead.cases < ranking.cases) {
    sentences.push_back(fmt::format("The speedup is the geometric mean of the cases that both ran, {} of {}.",
                                    lead.cases, ranking.cases));
  } else if (lead.cases > 1) {
    sentences.push_back(fmt::format("The speedup is the geometric mean of {} cases.", lead.cases));
  }
  if (ranking.cases_lost > 0) {
    sentences.push_back(fmt::format("Another provider beats {} in {} of the {} cases.", ranking.leader,
                                    ranking.cases_lost, ranking.cases));
  }
  return sentences;
}

std::string near_zero_sentence(const Ranking& ranking) {
  const std::string rest = ranking.has_ratios
                               ? fmt::format(" in {} of the {} cases, which the ranking leaves out",
                                             ranking.near_zero_cases, ranking.near_zero_cases + ranking.cases)
                               : ", so there is no ratio";
  return fmt::format("The time that {} add{} may be 0{}.",
                     in_words({ranking.near_zero.begin(), ranking.near_zero.end()}),
                     ranking.near_zero.size() == 1 ? "s" : "", rest);
}

// Says whether the activation belongs inside the matrix product, if the rows compare the two.
std::optional<std::string> fusing_sentence(const std::vector<const Row*>& rows) {
  std::map<std::string, const Row*> separate;
  for (const Row* row : rows) {
    if (row->provider == "separate" && row->timing) separate[row->problem.id] = row;
  }
  int cases = 0;
  int gains = 0;
  int losses = 0;
  std::set<std::int64_t> losing_rows;
  for (const Row* row : rows) {
    if (row->provider != "fused" || !row->timing || !separate.contains(row->problem.id)) continue;
    const Verdict verdict =
        estimate_speedup(separate[row->problem.id]->timing->samples_us, row->timing->samples_us).verdict;
    ++cases;
    gains += verdict == Verdict::faster ? 1 : 0;
    losses += verdict == Verdict::slower ? 1 : 0;
    if (verdict == Verdict::slower) losing_rows.insert(row->problem.shape[0]);
  }
  if (cases == 0) return std::nullopt;
  if (gains == 0) return losses == 0 ? "Fusing makes no clear difference." : "Do not fuse.";
  if (losses == 0) return "Fuse.";
  Names counts;
  for (const std::int64_t count : losing_rows) counts.push_back(std::to_string(count));
  return fmt::format("Fuse in {} of {} cases, but not in {}, at {} token{}.", gains, cases, losses,
                     in_words(counts), counts == Names{"1"} ? "" : "s");
}

}  // namespace

Answer answer_for(const std::vector<const Row*>& rows, const std::set<std::string>& failed_elsewhere) {
  const Verdicts verdicts = verdicts_of(rows);
  Names unranked = verdicts.partly_failed;
  std::set<std::string> excluded(verdicts.wrong.begin(), verdicts.wrong.end());
  excluded.insert(verdicts.broken.begin(), verdicts.broken.end());
  const bool failed = !excluded.empty();
  Names passed = verdicts.right;
  passed.insert(passed.end(), verdicts.doubtful.begin(), verdicts.doubtful.end());
  for (const std::string& provider : passed) {
    if (!failed_elsewhere.contains(provider)) continue;
    excluded.insert(provider);
    unranked.push_back(provider + " (in another table of this op)");
  }

  Names headline = correctness_sentences(verdicts);
  Names details;
  const std::optional<Ranking> ranking = rank_providers(rows, excluded);
  if (ranking && !ranking->leads.empty()) {
    const char* among = verdicts.doubtful.empty() ? " of the right ones" : " of those that did not fail";
    headline.insert(headline.begin(), speed_sentence(*ranking, excluded.empty() ? "" : among));
    if (const auto fusing = fusing_sentence(rows); fusing && !excluded.contains("fused"))
      headline.insert(headline.begin(), *fusing);
    details = speed_details(*ranking);
    if (!ranking->near_zero.empty()) details.push_back(near_zero_sentence(*ranking));
  }
  if (ranking && !unranked.empty()) details.push_back("Not ranked, for failing: " + in_words(unranked) + ".");
  if (!verdicts.absent.empty()) details.push_back(in_words(verdicts.absent) + " did not run.");
  const bool op_failed = std::ranges::any_of(rows, &Row::op_error);
  if (op_failed) headline.insert(headline.begin(), "The op's own code FAILED.");

  const bool is_bad = failed || op_failed || passed.empty();
  Answer answer{{join(headline, " "), is_bad ? Tone::bad : Tone::plain}};
  if (!details.empty()) answer.details.push_back({join(details, " ")});
  return answer;
}

}  // namespace gpubench
