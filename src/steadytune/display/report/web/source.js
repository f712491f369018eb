// Where answers come from: the server of a dashboard, or the JSON inside a report.

/** @type {Content | null} */
export const content = JSON.parse(document.getElementById("data")?.textContent ?? "null");

/**
 * @template {keyof Answers} Name
 * @param {Name} name
 * @param {Record<string, any>} fields
 * @returns {Promise<Answers[Name]>}
 */
export async function ask(name, fields = {}) {
  if (content) return /** @type {Answers[Name]} */ (answerFrom(content, name, fields));
  const token = new URLSearchParams(location.search).get("token") ?? "";
  const response = await fetch(`api/${name}?${new URLSearchParams({ token })}`, {
    method: "POST",
    body: JSON.stringify(fields),
  }).catch(() => {
    throw new Error("The dashboard's server does not answer, so this page may be out of date.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

/**
 * @param {Content} report
 * @param {keyof Answers} name
 * @param {Record<string, any>} fields
 * @returns {Answers[keyof Answers]}
 */
function answerFrom(report, name, fields) {
  switch (name) {
    case "runs":
      return { path: "", runs: ["report"], first: "report", steerable: false };
    case "changes":
      return report.changes;
    case "detail":
      return report.trials[fields.trial]?.detail ?? null;
    case "curves": {
      const curves = fields.trials.map((/** @type {number} */ key) => {
        const held = report.trials[key];
        const byMetric = fields.inherited ? held?.curves : (held?.own ?? held?.curves);
        return byMetric?.[fields.metric] ?? null;
      });
      return { curves };
    }
    case "importance": {
      const { metric, mode } = report.changes.header;
      return metric === fields.metric && mode === fields.mode ? report.importance : null;
    }
    default:
      throw new Error(`A report holds no ${name}.`);
  }
}
