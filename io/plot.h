// Line plots as an SVG picture.
#pragma once

#include <string>
#include <utility>
#include <vector>

namespace lockstep {

struct Curve {
  std::string name;
  std::vector<std::pair<double, double>> points;  // Finite, and in the order of x.
};

// The plots stand side by side, and each has one or two curves, of which none is empty. A long
// curve is thinned to the means of its runs of points.
std::string PlotAsSvg(const std::vector<std::vector<Curve>>& plots, const std::string& x_name);

}  // namespace lockstep
