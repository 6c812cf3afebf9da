#include <fmt/core.h>

#include <algorithm>

#include "app/devices.h"
#include "app/setup.h"
#include "base/error.h"
#include "cli/command.h"
#include "cli/outputs.h"
#include "report/results_page.h"
#include "selftest/gallery.h"
#include "selftest/resolution.h"

namespace gpubench {
namespace {

Section gallery_section(const GalleryResult& gallery) {
  Section section{"Planted faults"};
  const auto caught = std::ranges::count(gallery.exhibits, true, &GalleryResult::Exhibit::caught);
  for (const auto& [row, was_caught] : gallery.exhibits) {
    const std::string how = fmt::format("{}: {}", name_of(row.status), row.message);
    section.notes.push_back(
        {fmt::format("{} {}\n{}", was_caught ? "caught: one that" : "MISSED: one that", row.provider, how),
         was_caught ? Tone::plain : Tone::bad});
  }
  const auto accused =
      std::ranges::count_if(gallery.built_in_rows, [](const Row& row) { return row.status != Status::ok; });
  const bool passed = caught == std::ssize(gallery.exhibits) && accused == 0;
  section.notes.push_back({fmt::format("{} of {} faults caught; {} of {} built-in rows accused", caught,
                                       gallery.exhibits.size(), accused, gallery.built_in_rows.size()),
                           passed ? Tone::good : Tone::bad});
  return section;
}

Section verdict_section(const std::vector<Resolution>& resolutions) {
  Section section{"Verdicts",
                  {{"kernel µs", true},
                   {"false alarms", true},
                   {"planted", true},
                   {"found", true},
                   {"planted", true},
                   {"found", true}}};
  for (const Resolution& resolution : resolutions) {
    const auto share = [&](int count) { return Cell{fmt::format("{} of {}", count, resolution.trials)}; };
    std::vector<Cell>& cells = section.rows.emplace_back(
        std::vector<Cell>{{figure(resolution.kernel_us)}, share(resolution.false_alarms)});
    for (const PlantedSlowdown& slowdown : resolution.slowdowns)
      cells.insert(cells.end(), {{fmt::format("{:+.2f}%", 100 * slowdown.measured)}, share(slowdown.found)});
  }
  return section;
}

Section timer_section(const std::vector<Resolution>& resolutions) {
  Section section{"Timers, in µs"};
  for (const auto& [timer, unused] : resolutions.back().by_timer_us)
    section.columns.push_back({name_of(timer), true});
  for (const Resolution& resolution : resolutions) {
    std::vector<Cell>& cells = section.rows.emplace_back();
    for (const auto& [timer, unused] : resolutions.back().by_timer_us)
      cells.push_back({figure(resolution.by_timer_us.at(timer))});
  }
  section.notes = {
      {section.columns.size() > 1
           ? "`events` includes the cost of its events, and `cupti` leaves out the gap between kernels."
           : "The host has one timer."}};
  return section;
}

int selftest(const Invocation& invocation) {
  const Given* given = invocation.options.find("trials");
  const auto trials = static_cast<int>(given != nullptr ? given->integer(given->single(), 1, 100'000) : 100);
  const DeviceId id = choose_devices(invocation.options).front();
  const Settings settings = read_settings(invocation.options, id.kind, true);
  const bool colour = choose_targets({}, Format::table)[0].options.colour;

  const std::shared_ptr<Catalogue> catalogue = make_catalogue();
  const Op& op = *catalogue->find("gelu_and_mul");
  const GalleryResult gallery = run_gallery(catalogue, id, open_device, settings);
  const std::unique_ptr<Device> device = open_device(id);
  const Section faults = gallery_section(gallery);
  print(to_terminal({run_title(device->info(), settings), {}, {faults}}, colour) + "\n");

  std::vector<Resolution> resolutions;
  for (const double kernel_us : {2, 12, 100})
    resolutions.push_back(measure_resolution(op, *device, settings, kernel_us, trials));
  try {
    for (Resolution& resolution : resolutions) {
      if (id.kind == DeviceKind::cuda) add_cupti_time(op, *device, settings, resolution);
    }
  } catch (const MachineError& error) {
    notice(error.what());
  }
  print(to_terminal({.sections = {verdict_section(resolutions), timer_section(resolutions)}}, colour));
  return faults.notes.back().tone == Tone::good ? kDone : kFailed;
}

}  // namespace

Command selftest_command() {
  std::vector<OptionInfo> options = run_options({"device", "seed", "budget"});
  options.push_back({"trials", "", Arity::one, Scope::run, "N", "Trials for each rate (100)"});
  return {"selftest", "Measure the harness itself on this device", options, selftest};
}

}  // namespace gpubench
