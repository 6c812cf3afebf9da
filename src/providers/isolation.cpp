// A provider's environment variables, working folder and umask hold only during its own steps.

#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <map>
#include <memory>
#include <mutex>

#include "providers/kinds.h"

namespace gpubench {
namespace {

// Variables by their names, which never hold `=`. One that is not set has no value.
using ProcessSettings = std::map<std::string, std::optional<std::string>>;
constexpr const char* kFolderKey = "=folder";
constexpr const char* kUmaskKey = "=umask";

ProcessSettings read_process_settings() {
  const mode_t mask = umask(S_IRWXG | S_IRWXO);
  umask(mask);
  std::error_code ignored;
  ProcessSettings settings = {{kFolderKey, std::filesystem::current_path(ignored).string()},
                              {kUmaskKey, std::to_string(mask)}};
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    settings.emplace(text.substr(0, text.find('=')), text.substr(text.find('=') + 1));
  }
  return settings;
}

void write_process_settings(const ProcessSettings& settings) {
  for (const auto& [name, value] : settings) {
    if (!value) {
      unsetenv(name.c_str());
    } else if (std::error_code ignored; name == kFolderKey) {
      std::filesystem::current_path(*value, ignored);
    } else if (name == kUmaskKey) {
      umask(static_cast<mode_t>(std::stoul(*value)));
    } else {
      setenv(name.c_str(), value->c_str(), 1);
    }
  }
}

// Steps nest, since a hard case is prepared within one.
class OwnSettings {
 public:
  void begin() {
    if (depth_++ > 0) return;
    before_ = read_process_settings();
    write_process_settings(own_);
  }

  void end() {
    if (--depth_ > 0) return;
    own_ = read_process_settings();
    for (const auto& entry : before_) own_.try_emplace(entry.first);
    std::erase_if(own_, [&](const auto& entry) { return entry.second == before_[entry.first]; });
    std::erase_if(before_, [&](const auto& entry) { return !own_.contains(entry.first); });
    write_process_settings(before_);
  }

  // It ends one step if `work` throws.
  void within_step(const std::function<void()>& work) {
    try {
      work();
    } catch (...) {
      end();
      throw;
    }
  }

  void step(const std::function<void()>& work) {
    begin();
    within_step(work);
    end();
  }

 private:
  ProcessSettings own_;
  ProcessSettings before_;
  int depth_ = 0;
};

std::shared_ptr<OwnSettings> settings_of(const std::string& owner, bool stays_loaded) {
  static std::mutex mutex;
  static std::map<std::string, std::weak_ptr<OwnSettings>> in_use;
  static std::map<std::string, std::shared_ptr<OwnSettings>> kept;
  const std::scoped_lock lock(mutex);
  std::shared_ptr<OwnSettings> settings = in_use[owner].lock();
  if (!settings) in_use[owner] = settings = std::make_shared<OwnSettings>();
  if (stays_loaded) kept[owner] = settings;
  return settings;
}

}  // namespace

Provider kept_apart(const std::string& owner, bool stays_loaded, const std::function<Provider()>& load) {
  const std::shared_ptr<OwnSettings> own = settings_of(owner, stays_loaded);
  Provider provider;
  own->step([&] { provider = load(); });
  return [own, provider](const Problem& problem, Device& device) {
    Prepared prepared;
    own->step([&] { prepared = provider(problem, device); });
    if (auto* launcher = std::get_if<Launcher>(&prepared)) {
      launcher->around_step = [own, inner = launcher->around_step](bool begins) {
        if (begins) own->begin();
        if (inner) own->within_step([&] { inner(begins); });
        if (!begins) own->end();
      };
    }
    return prepared;
  };
}

}  // namespace gpubench
