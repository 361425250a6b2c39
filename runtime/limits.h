// What a model's inputs must fit.
#pragma once

#include <cstdint>

#include "io/json.h"

namespace lockstep {

struct Limits {
  static Limits FromJson(const Json& json) {
    return {json["vocabulary"].AsInt(), json["positions"].AsInt(), json["token_types"].AsInt()};
  }
  Json ToJson() const {
    return Json::Object{
        {"vocabulary", vocabulary}, {"positions", positions}, {"token_types", token_types}};
  }

  int64_t vocabulary;
  int64_t positions = INT64_MAX;
  int64_t token_types = 0;  // Zero if the model takes none.
};

}  // namespace lockstep
