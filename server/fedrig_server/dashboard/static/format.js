// Numbers as the terminal writes them. A missing one is a dash, never a zero.

const grouped = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const significant = new Intl.NumberFormat("en", { maximumSignificantDigits: 4 });
const orDash = (format) => (value) => (Number.isFinite(value) ? format(value) : "–");

export const count = orDash((value) => grouped.format(value));
export const percent = orDash((share) => `${(100 * share).toFixed(1)}%`);
export const index = orDash((value) => value.toFixed(3));

export const number = orDash((value) => {
  const isExtreme = value !== 0 && (Math.abs(value) >= 1e7 || Math.abs(value) < 1e-4);
  return isExtreme ? value.toExponential(2) : significant.format(value);
});

export const duration = orDash((s) => {
  if (s < 120) return `${s.toFixed(s < 10 ? 1 : 0)} s`;
  return s < 7200 ? `${(s / 60).toFixed(1)} min` : `${(s / 3600).toFixed(1)} h`;
});

/** For a task's times, where a tenth of a second can decide its fate. */
export const seconds = orDash((s) => `${s < 1000 ? s.toFixed(s < 1 ? 2 : 1) : count(s)} s`);

function scaled(units) {
  return orDash((value) => {
    const power = Math.min(units.length - 1, Math.max(0, Math.floor(Math.log10(value) / 3)));
    return `${(value / 1000 ** power).toFixed(power ? 1 : 0)} ${units[power]}`;
  });
}
export const bytes = scaled(["B", "kB", "MB", "GB", "TB"]);
export const joules = scaled(["J", "kJ", "MJ", "GJ"]);

const threeDigits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
export const rate = orDash((mbps) =>
  mbps >= 1000 ? `${threeDigits.format(mbps / 1000)} Gbit/s` : `${threeDigits.format(mbps)} Mbit/s`,
);

export const plural = (amount, one, many = `${one}s`) => `${count(amount)} ${amount === 1 ? one : many}`;
export const words = (code) => code.replaceAll("_", " ");
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);

export const sum = (items, of = (item) => item) => items.reduce((total, item) => total + (of(item) ?? 0), 0);
export const most = (items, of) => items.reduce((best, item) => Math.max(best, of(item) ?? best), -Infinity);
