// The entities that a sentence's tags mark, as seqeval finds them.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "trainer/tasks/scoring/class_metrics.h"

namespace lockstep::trainer::metrics {

// The words from `begin` up to `end`.
struct Entity {
  size_t type;
  size_t begin;
  size_t end;

  auto operator<=>(const Entity&) const = default;
};

// True for a tag such as "B-PER", whose prefix gives the word's place in its entity.
bool HasPrefix(const std::string& name);

// It reads the schemes IO, IOB, IOBES and BILOU. If no tag is "O" or has such a prefix, as with
// parts of speech, each word is an entity of its own.
class TagScheme {
 public:
  explicit TagScheme(const std::vector<std::string>& names);

  // The tags' names without their prefixes, sorted.
  const std::vector<std::string>& types() const { return types_; }

  // `tags` index the names. The entities are in order.
  std::vector<Entity> EntitiesIn(std::span<const int64_t> tags) const;

  void AddSentence(std::span<const int64_t> predicted, std::span<const int64_t> gold,
                   Tally& tally) const;

  // The types that occur in the tallied sentences. An entity is right if its type and its ends are.
  Classes Count(const Tally& tally) const;

  // Sets eval_precision, eval_recall and eval_f1 over all entities, and SetClassMetrics.
  void SetMetrics(const Tally& tally, Json& out) const;

 private:
  struct Tag {
    char place;  // B, I, E, S or O.
    size_t type;
  };

  std::vector<std::string> types_;
  std::vector<Tag> tags_;
};

}  // namespace lockstep::trainer::metrics
