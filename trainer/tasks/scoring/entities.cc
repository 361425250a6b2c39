#include "trainer/tasks/scoring/entities.h"

#include <algorithm>
#include <set>

namespace lockstep::trainer::metrics {
namespace {

// The tag's place in its entity, and the entity's type.
std::pair<char, std::string> PartsOfTag(const std::string& name, bool marks_spans) {
  if (!marks_spans) return {'S', name};
  if (name == "O") return {'O', ""};
  if (name == "B" || name == "I" || name == "E" || name == "S") return {name[0], "_"};
  if (!HasPrefix(name)) return {'I', name};
  return {name[0] == 'L' ? 'E' : name[0] == 'U' ? 'S' : name[0], name.substr(2)};
}

}  // namespace

bool HasPrefix(const std::string& name) {
  return name.size() > 2 && name[1] == '-' &&
         std::string_view("BIESLU").find(name[0]) != std::string_view::npos;
}

TagScheme::TagScheme(const std::vector<std::string>& names) {
  const bool marks_spans =
      std::ranges::count(names, "O") != 0 || std::ranges::any_of(names, HasPrefix);
  std::set<std::string> types;
  for (const std::string& name : names) {
    if (const auto [place, type] = PartsOfTag(name, marks_spans); place != 'O') types.insert(type);
  }
  types_ = {types.begin(), types.end()};
  for (const std::string& name : names) {
    const auto [place, type] = PartsOfTag(name, marks_spans);
    tags_.push_back(
        {place, static_cast<size_t>(std::ranges::lower_bound(types_, type) - types_.begin())});
  }
}

std::vector<Entity> TagScheme::EntitiesIn(std::span<const int64_t> tags) const {
  std::vector<Entity> entities;
  bool is_open = false;
  for (size_t word = 0; word < tags.size(); ++word) {
    const auto [place, type] = tags_.at(tags[word]);
    if (is_open && (place == 'I' || place == 'E') && type == entities.back().type) {
      ++entities.back().end;
    } else if (place != 'O') {
      entities.push_back({type, word, word + 1});
    }
    is_open = place == 'B' || place == 'I';
  }
  return entities;
}

void TagScheme::AddSentence(std::span<const int64_t> predicted, std::span<const int64_t> gold,
                            Tally& tally) const {
  const std::vector<Entity> found = EntitiesIn(predicted);
  for (const Entity& entity : found) TallyClass("predicted", entity.type, tally);
  for (const Entity& entity : EntitiesIn(gold)) {
    TallyClass("gold", entity.type, tally);
    if (std::ranges::count(found, entity) != 0) TallyClass("right", entity.type, tally);
  }
}

Classes TagScheme::Count(const Tally& tally) const {
  return Occurring(TalliedClasses(types_, tally));
}

void TagScheme::SetMetrics(const Tally& tally, Json& out) const {
  const Classes classes = Count(tally);
  SetRatios(Pooled(classes), "eval_", out);
  SetClassMetrics(classes, out);
}

}  // namespace lockstep::trainer::metrics
