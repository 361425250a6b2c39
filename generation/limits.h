// What a model's inputs must fit.
#pragma once

#include <cstdint>
#include <vector>

#include "io/json.h"

namespace lockstep {

struct Limits {
  static Limits FromJson(const Json& json) {
    return {json["vocabulary"].AsInt(), json["positions"].AsInt(), json["token_types"].AsInt(),
            json.Int("placeless", -1)};
  }
  Json ToJson() const {
    Json json = Json::Object{
        {"vocabulary", vocabulary}, {"positions", positions}, {"token_types", token_types}};
    if (placeless >= 0) json.Set("placeless", placeless);
    return json;
  }

  // Throws if a tokenizer gave an id that the model lacks.
  void CheckTokens(const std::vector<int32_t>& ids) const {
    for (const int32_t id : ids) {
      Require(id < vocabulary, "the tokenizer does not fit the model: the token id ", id,
              " is out of range: the model's vocab_size is ", vocabulary);
    }
  }

  // Each token's position, for a model that has a `placeless` one.
  std::vector<std::vector<int32_t>> PositionsOf(std::vector<std::vector<int32_t>> rows) const {
    for (std::vector<int32_t>& row : rows) {
      for (int32_t next = 0; int32_t& id : row) id = id == placeless ? -1 : next++;
    }
    return rows;
  }

  int64_t vocabulary;
  int64_t positions = INT64_MAX;
  int64_t token_types = 0;  // Zero if the model takes none.

  // A token that does not count among the positions, and has -1 for its own. Negative for none.
  int64_t placeless = -1;
};

}  // namespace lockstep
