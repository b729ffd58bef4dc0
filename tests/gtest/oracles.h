// The operators that both the bridge's suites and the API's compute for themselves, by their textbook
// formulas.

#pragma once

#include <array>
#include <string>
#include <utility>

#include "tests/gtest/estimate.h"

namespace zendnnl::test {

// The softmax of one line, or its logarithm.
inline Estimates Shares(const Estimates& scores, bool log = false) {
  double greatest = -INFINITY, total = 0, carried = 0;
  for (const Estimate& score : scores) greatest = std::max(greatest, score.value);
  // Both errors are relative. That of a weight grows with its distance from the greatest score.
  const auto weight = [&](Estimate score) { return std::exp(score.value - greatest); };
  const auto error = [&](Estimate score) {
    return 0x1p-23 * (3 + greatest - score.value) + std::expm1(score.error);
  };
  for (const Estimate& score : scores) total += weight(score), carried += weight(score) * error(score);
  const double total_error = (carried + SumError(scores.size(), total)) / total;

  Estimates shares;
  for (const Estimate& score : scores) {
    const double share = weight(score) / total;
    shares.push_back(log ? Rounded(score.value - greatest) +
                               Estimate(-std::log(total), total_error + 0x1p-23 * std::log(total))
                         : Estimate(share, share * (error(score) + total_error)));
  }
  return shares;
}

// Likewise along an axis of a dense tensor, which has `length` scores that are `step` apart.
inline Estimates SharesAlong(const Doubles& scores, size_t length, size_t step, bool log, bool softmin) {
  Estimates all(scores.size());
  for (size_t first = 0; first < scores.size(); ++first) {
    if (first / step % length != 0) continue;
    Estimates line;
    for (size_t i = 0; i < length; ++i) line.push_back((softmin ? -1 : 1) * scores[first + i * step]);
    line = Shares(line, log);
    for (size_t i = 0; i < length; ++i) all[first + i * step] = line[i];
  }
  return all;
}

// One head of attention, with a row for each token. `added` gives what the score of a query and a key gains.
// `rounding` is the relative error that the contract allows each weight beyond that of the softmax.
inline Estimates Attend(int queries, int keys, int size, double scale, const Element& q, const Element& k,
                        const Element& v, const Element& added, double rounding = 0) {
  Estimates results;
  for (int query = 0; query < queries; ++query) {
    std::vector<int> seen;
    Estimates scores;
    for (int key = 0; key < keys; ++key) {
      if (added(query, key) == -INFINITY) continue;
      const Estimate dot = Dot(size, [&](int i) { return q(query, i); }, [&](int i) { return k(key, i); });
      seen.push_back(key), scores.push_back(dot * scale + added(query, key));
    }
    Estimates shares = Shares(scores);
    for (Estimate& share : shares) share.error += rounding * share.value;
    const Estimates row =
        Multiply(1, seen.size(), size, shares, [&](int i, int col) { return v(seen[i], col); });
    results.insert(results.end(), row.begin(), row.end());
  }
  return results;
}

// The layer norm of dense rows if it `centres`, and else their RMS norm, before the scale and the shift.
inline Estimates Normalize(const Doubles& x, size_t length, bool centres, double epsilon) {
  Estimates results;
  for (size_t first = 0; first < x.size(); first += length) {
    double mean = 0, variance = 0;
    for (size_t i = 0; centres && i < length; ++i) mean += x[first + i] / length;
    for (size_t i = 0; i < length; ++i) variance += std::pow(x[first + i] - mean, 2) / length;
    for (size_t i = 0; i < length; ++i) {
      // The error of the mean is in proportion to the deviation, and not to the mean itself.
      const double normal = (x[first + i] - mean) / std::sqrt(variance + epsilon);
      results.emplace_back(normal, SumError(length, std::abs(normal) + centres));
    }
  }
  return results;
}

// The "sum", "mean" or "max" of one column of a bag, from the value and the weight of each entry.
inline Estimate Reduce(const std::string& reduction, const std::vector<std::pair<double, double>>& bag) {
  if (bag.empty()) return 0;
  const Estimate sum =
      Dot(bag.size(), [&](int i) { return bag[i].first; }, [&](int i) { return bag[i].second; });
  double total = 0, greatest = -INFINITY;
  for (const auto& [value, weight] : bag) total += weight, greatest = std::max(greatest, value * weight);
  return reduction == "sum" ? sum : reduction == "mean" ? sum * (1 / total) : greatest;
}

// The gated activation "silu", "gelu" or "swiglu_oai" of dense rows, which halves their length.
inline Estimates Activate(const std::string& activation, const Doubles& x, size_t length) {
  if (activation.empty()) return Exactly(x);
  Estimates results;
  for (size_t i = 0, half = length / 2; i < x.size() / 2; ++i) {
    const size_t place = i / half * length + i % half;
    const double gate = x[place], up = x[place + half];
    if (activation == "silu") {
      results.push_back(WithinUlps(4, gate * Sigmoid(gate)) * up);
    } else if (activation == "gelu") {
      // Below zero, its terms cancel.
      results.push_back(
          (gate < 0 ? Estimate(Gelu(gate), 0x1p-22 * std::max(1.0, -gate)) : WithinUlps(4, Gelu(gate))) * up);
    } else {
      const double even = std::min(x[2 * i], 7.0), odd = std::clamp(x[2 * i + 1], -7.0, 7.0);
      results.push_back(Rounded(WithinUlps(4, even * Sigmoid(1.702f * even)) * (1 + odd)));
    }
  }
  return results;
}

// The places of a window on a batch of images. Each pair has the vertical size first.
struct Windows {
  size_t batch;
  std::array<size_t, 2> image, window, strides, dilation;
  // Top, bottom, left and right.
  std::array<size_t, 4> padding;

  // How many there are along an axis.
  size_t Along(int axis) const {
    const size_t padded = padding[2 * axis] + image[axis] + padding[2 * axis + 1];
    return (padded - (window[axis] - 1) * dilation[axis] - 1) / strides[axis] + 1;
  }
  size_t count() const { return batch * Along(0) * Along(1); }
  size_t taps() const { return window[0] * window[1]; }

  // The number of the pixel under a tap of a window, or -1 in the padding.
  int Pixel(size_t place, size_t tap) const {
    // A position before the image wraps around, and so is past it too.
    const size_t y = place / Along(1) % Along(0) * strides[0] + tap / window[1] * dilation[0] - padding[0];
    const size_t x = place % Along(1) * strides[1] + tap % window[1] * dilation[1] - padding[2];
    return y < image[0] && x < image[1] ? (place / Along(1) / Along(0) * image[0] + y) * image[1] + x : -1;
  }
};

// A convolution, where each group has so many `inputs` and `outputs`. The images have a row for each pixel,
// and the filter has one for each input of each tap.
inline Estimates Convolve(const Windows& windows, int groups, int inputs, int outputs, const Element& images,
                          const Element& filter) {
  Estimates results;
  const int depth = windows.taps() * inputs;
  for (size_t place = 0; place < windows.count(); ++place) {
    for (int group = 0; group < groups; ++group) {
      const Doubles patch = Tabulate(windows.taps(), inputs, [&](int tap, int input) {
        const int pixel = windows.Pixel(place, tap);
        return pixel < 0 ? 0 : images(pixel, group * inputs + input);
      });
      const Estimates sums = Multiply(1, depth, outputs, Exactly(patch),
                                      [&](int row, int col) { return filter(row, group * outputs + col); });
      results.insert(results.end(), sums.begin(), sums.end());
    }
  }
  return results;
}

// The code of a value, in a type that runs from `lowest` to `highest`.
inline double Quantize(double value, double scale, double zero_point, double lowest, double highest) {
  return std::clamp(std::nearbyint(value / scale) + zero_point, lowest, highest);
}

}  // namespace zendnnl::test
