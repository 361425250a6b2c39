#include "io/plot.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "core/text.h"

namespace lockstep {
namespace {

// In pixels.
constexpr int kPlotWidth = 340;
constexpr int kPlotHeight = 260;
constexpr int kLeft = 60;
constexpr int kRight = kPlotWidth - 20;
constexpr int kTop = 35;
constexpr int kBottom = kPlotHeight - 40;

constexpr size_t kMostPoints = 500;
constexpr const char* kColours[] = {"#0072b2", "#d55e00"};

// The range of an axis, which ends at round numbers.
class Axis {
 public:
  Axis(double least, double most) {
    const double span = std::max(most - least, most == 0 ? 1 : std::abs(most) / 100);
    double power = 1;
    while (power > span / 4) power /= 10;
    while (power * 10 <= span / 4) power *= 10;
    const double steps = span / 4 / power;
    tick_ = power * (steps > 5 ? 10 : steps > 2 ? 5 : steps > 1 ? 2 : 1);
    first_ = std::floor(least / tick_);
    count_ = std::max(1, static_cast<int>(std::ceil(most / tick_) - first_));
  }

  int count() const { return count_; }
  double Tick(int index) const { return (first_ + index) * tick_; }
  double Place(double value, int from, int to) const {
    return from + (to - from) * (value / tick_ - first_) / count_;
  }

 private:
  double tick_;
  double first_;  // In ticks.
  int count_;
};

Curve Thinned(const Curve& curve) {
  Curve thin{curve.name};
  const size_t run = (curve.points.size() + kMostPoints - 1) / kMostPoints;
  for (std::span rest(curve.points); !rest.empty();
       rest = rest.subspan(std::min(run, rest.size()))) {
    const std::span some = rest.first(std::min(run, rest.size()));
    auto& [mean_x, mean_y] = thin.points.emplace_back();
    for (const auto& [x, y] : some) {
      mean_x += x / static_cast<double>(some.size());
      mean_y += y / static_cast<double>(some.size());
    }
  }
  return thin;
}

std::string Label(double x, double y, const char* anchor, std::string_view text,
                  const char* colour = "#333") {
  return absl::StrFormat(
      R"(<text x="%.1f" y="%.1f" text-anchor="%s" fill="%s">%s</text>)", x, y, anchor, colour,
      absl::StrReplaceAll(Printable(text), {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}}));
}

std::string Plot(std::vector<Curve> curves, const std::string& x_name) {
  std::vector<double> xs = {0};
  std::vector<double> ys;
  for (Curve& curve : curves) {
    curve = Thinned(curve);
    xs.push_back(curve.points.back().first);
    for (const auto& [x, y] : curve.points) ys.push_back(y);
  }
  const Axis across(0, std::max(4.0, std::ranges::max(xs)));
  const Axis up(std::ranges::min(ys), std::ranges::max(ys));
  std::string svg = Label((kLeft + kRight) / 2.0, kBottom + 32, "middle", x_name);
  for (int i = 0; i <= across.count(); ++i)
    svg += Label(across.Place(across.Tick(i), kLeft, kRight), kBottom + 16, "middle",
                 absl::StrCat(across.Tick(i)));
  for (int i = 0; i <= up.count(); ++i) {
    const double y = up.Place(up.Tick(i), kBottom, kTop);
    absl::StrAppendFormat(&svg, R"(<path d="M%d %.1fH%d" stroke="#ddd"/>)", kLeft, y, kRight);
    svg += Label(kLeft - 6, y + 4, "end", absl::StrCat(up.Tick(i)));
  }
  for (size_t i = 0; i < curves.size(); ++i) {
    std::string points;
    for (const auto& [x, y] : curves[i].points) {
      const double left = across.Place(x, kLeft, kRight);
      const double top = up.Place(y, kBottom, kTop);
      absl::StrAppendFormat(&points, "%.1f,%.1f ", left, top);
      if (curves[i].points.size() <= 30)
        absl::StrAppendFormat(&svg, R"(<circle cx="%.1f" cy="%.1f" r="2.5" fill="%s"/>)", left, top,
                              kColours[i % 2]);
    }
    absl::StrAppendFormat(&svg,
                          R"(<polyline points="%s" fill="none" stroke="%s" stroke-width="1.5"/>)",
                          points, kColours[i % 2]);
    svg += Label(i == 0 ? kLeft : kRight, kTop - 14, i == 0 ? "start" : "end", curves[i].name,
                 kColours[i % 2]);
  }
  return svg;
}

}  // namespace

std::string PlotAsSvg(const std::vector<std::vector<Curve>>& plots, const std::string& x_name) {
  std::string svg = absl::StrFormat(
      R"(<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" )"
      R"(font-size="12"><rect width="100%%" height="100%%" fill="white"/>)",
      kPlotWidth * plots.size(), kPlotHeight);
  for (size_t i = 0; i < plots.size(); ++i)
    absl::StrAppend(&svg, "\n<g transform=\"translate(", i * kPlotWidth, ")\">",
                    Plot(plots[i], x_name), "</g>");
  return svg + "\n</svg>\n";
}

}  // namespace lockstep
